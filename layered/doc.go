// Package layered is a two-tier read-through cache that keeps a database alive:
// an in-process L1 before a shared [Store], with one loader call per miss however
// many callers, on however many instances, ask.
//
// Make a [Cache] per kind of value with [New], read with [Cache.Get], and call
// [Cache.Delete] after changing the data, or inside [Update] to tie it to a
// transaction. Package redisstore provides the store; without one, a cache is
// complete within its process and works under testing/synctest.
//
// A [Group] runs many caches within one amount of memory and one limit on loaders.
//
// # Promises
//
// With default options:
//
//   - One load. While the store is healthy, a missing key is loaded once across
//     all instances, and waiters are woken by a message.
//   - Invalidation wins. Once a write returns nil, no later read on that instance,
//     or on one started later, returns the older value. A load that began earlier
//     answers its own callers but is not kept.
//   - Bounded lag. Other instances stop returning the older value when the record
//     arrives, and within the store's MaxLag if it never does.
//   - One value. What comes back equals what the loader returned, from any tier, and
//     editing it changes nobody else's. A value that cannot be kept exactly is not kept.
//   - One deadline. An entry's expiry is fixed when it is stored, and hosts' clocks
//     need not agree.
//   - Callers are independent. A read returns when its own context ends, and a
//     loader that fails, panics or hangs leaves no key stuck.
//   - The store may fail. It then adds at most one CallTimeout to a read, loaders
//     stay within MaxLoads, and a write that did not reach it says so.
//   - Faults stay small. A fault costs reloads only for what it touched, and its cost
//     ends with it, as long as the store's log reaches back.
//   - Built on, dropped with. An entry whose loader read other entries of its store,
//     with the context that it was given, is invalidated with them.
//
// They assume a loader that sees committed writes. If it reads a lagging replica,
// set [Options].DoubleDelete.
//
// # Reading the code
//
// get.go has the hit, and miss.go follows a miss from top to bottom.
package layered
