// Package localcache is an in-process cache bounded in bytes, built on
// Ristretto. A write is visible at once, a deleted value never returns, and a
// read takes no lock, reads no clock and does not allocate. Entries do not
// expire: keep a deadline in the value if you need one.
//
// # How it works
//
// An index of all entries alone decides what Get sees, so Ristretto's queued
// writes never show. A hit only raises a small counter on its entry.
//
// A new entry waits in a window for as long as it keeps being used. Then it is
// offered to Ristretto, the main store, which admits and evicts by frequency.
// A full cache does not offer a key that it has seen only once. The window
// grows when keys that it lost come back, and shrinks when keys that Ristretto
// evicted do.
//
// Writers do this work, one at a time and about once in 64 writes: the writer
// hands Ristretto a batch and waits for the verdicts while the others carry on.
// Ristretto evicts only to admit, so when a large or grown entry needs room at
// once, the cache picks the entries to drop itself.
//
// # Memory
//
// An entry costs its key and value, the extra bytes passed to Set, and about
// 400 bytes of overhead. Concurrent writers may overrun the budget by a
// sixteenth, plus one entry each; then Set waits for the batch in progress.
//
// Ristretto starts when the cache is a tenth full. It takes two goroutines,
// which Close ends, and about 300 KiB outside the budget.
package localcache
