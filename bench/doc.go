// Package bench measures layercache beside other caches. It is a module of its
// own, so that they stay out of users' builds.
//
// Run `go test -bench . ./bench` from the repository's root, or
// `go run ./bench/report` to rewrite docs/benchmarks.md, which gives the method.
package bench
