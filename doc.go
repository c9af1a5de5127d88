// Package layercache is the root of a two-tier cache: an in-process L1 before a
// shared Redis. It holds only the tests of the cache's promises. Start with package
// [example.com/layercache/layered].
package layercache
