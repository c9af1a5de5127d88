// Package faulttest holds only tests. They break real Redis servers, the
// network and whole processes, and check through the public API, with default
// go-redis clients, that the cache does what docs/outages.md says.
//
// Some of them run longer on request:
//
//	go test ./faulttest -v -run 'TestHistory$' -ops 10000000 -timeout 1h
//	go test ./faulttest -v -run Scale -large
//	go test ./faulttest -v -run Soak -soak 10m -timeout 15m
package faulttest
