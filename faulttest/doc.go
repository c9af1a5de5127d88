// Package faulttest holds only tests. They break real Redis servers, the
// network and whole processes, and check through the public API, with default
// go-redis clients, that the cache does what docs/outages.md says.
//
// Two of them run longer on request:
//
//	go test ./faulttest -v -run History -ops 10000000 -timeout 30m
//	go test ./faulttest -v -run Soak -soak 10m -timeout 15m
package faulttest
