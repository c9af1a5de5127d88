// Package coherence is what one instance knows of a store's invalidations, and
// the rules by which it judges entries. It does no I/O: package redisstore feeds
// it the log's records, and it tells caches what to drop.
//
// Two orders are in use. A position is a place in the store's log, on which all
// instances agree, so entries in Redis carry one. A [Tick] orders events within
// this process, and goes on while Redis is down, so entries in L1 carry one.
// Either way the rule is the same: an entry is valid if none of its tags has been
// invalidated since its load began.
package coherence
