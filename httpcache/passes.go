package httpcache

import (
	"hash/maphash"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/localcache"
)

const (
	// passFor is how long after its last unshareable response a URL is passed on.
	passFor = 10 * time.Second

	// passBytes bounds the memory of such URLs, at some thousands.
	passBytes = 2 << 20
)

// passes remembers which requests get responses that cannot be shared, so that they
// go straight to the handler. Each such response renews the memory, and the first
// that could have been stored ends it.
type passes struct {
	seed  maphash.Seed
	until *localcache.Cache[passID, clock.Instant]
}

// A passID is a hash, since a collision costs only a miss.
type passID uint64

func newPasses() (passes, error) {
	until, err := localcache.New[passID, clock.Instant](passBytes)
	return passes{maphash.MakeSeed(), until}, err
}

// id keeps kinds of request apart, so that a signed-in user's private page, or a
// 405 for HEAD, does not turn the cache off for plain requests.
func (p passes) id(x *exchange) passID {
	type kind struct {
		key                 key
		credentialed, peeks bool
	}
	return passID(maphash.Comparable(p.seed, kind{x.key, x.credentialed, x.peeks}))
}

func (p passes) has(id passID) bool {
	until := p.until.Get(id)
	return until != nil && clock.Now() < *until
}

func (p passes) remember(id passID) {
	// Renewing at most once a second keeps busy routes off the lock.
	until := clock.Now().Add(passFor)
	if old := p.until.Peek(id); old == nil || until.Sub(*old) > time.Second {
		p.until.Set(id, until, 0)
	}
}

func (p passes) forget(id passID) {
	if p.until.Peek(id) != nil {
		p.until.Delete(id)
	}
}

func (p passes) close() { p.until.Close() }
