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
// Each entry is in one of the three segments of a W-TinyLFU cache:
//
//   - The window holds a new entry for as long as it keeps being used. It grows
//     when lost newcomers come back, and shrinks when once-protected keys do.
//   - Probation is a Ristretto cache, with a fifth of the remaining room.
//     Entries that leave the window are offered to it.
//   - The protected segment has the rest. It takes entries that are hit on
//     probation, and sends back those that have gone longest without a hit.
//     While it has room, it also takes entries straight from the window.
//
// # What Ristretto does
//
// Ristretto counts how often keys are used. By those counts it admits or rejects
// each entry that is offered to it, and picks the entries to evict for it. It
// does not serve reads, and it holds only the entries on probation, because a
// place in its maps costs over 100 bytes.
//
// The cache drops an entry without asking Ristretto in two cases. A full cache
// does not offer a key that it has seen only once. And since Ristretto evicts
// only to admit, the cache makes room itself for a large or grown entry that
// needs it at once.
//
// Writers do this work, one at a time and about once in 64 writes: the writer
// hands Ristretto a batch and waits for the verdicts while the others carry on.
//
// # Memory
//
// An entry costs its key and value, the extra bytes passed to Set, and about
// 150 bytes of overhead, half of which is spent only once Ristretto has started.
// Concurrent writers may overrun the budget by a sixteenth, plus one entry each;
// then Set waits for the batch in progress.
//
// Ristretto starts when the protected segment is full, which is at about four
// fifths of the budget, or sooner if entries are very large. It takes two
// goroutines, which Close ends, and about 500 KiB outside the budget.
//
// Caches that are made with [NewIn] share one [Budget]. One whose share is under
// 8 MiB does without Ristretto, and drops the oldest entries on probation instead.
package localcache
