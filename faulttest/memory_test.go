package faulttest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/layercache/layered"
)

func TestFullServerWithoutEviction(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	keys := []string{"deleted", "tagged", "set", "updated", "cleared"}
	p.far.warm(keys...)
	p.server.Do("SCRIPT", "FLUSH") // scripts must load on a full server too
	p.server.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")
	p.server.Do("CONFIG", "SET", "maxmemory", "1")

	p.newcomer().wantCached(keys...)
	p.near.wantCurrent("cold")

	p.near.rewrite("deleted")
	p.db.change("tagged", "set")
	must(t, p.near.InvalidateTags(t.Context(), "tagged"))
	if err := writes["Set"](p.near, "set"); !errors.Is(err, layered.ErrUnavailable) {
		must(t, err) // the value may not fit, but the old one must go
	}
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		defer p.db.change("updated")
		return p.near.Delete(ctx, "updated")
	}))
	p.newcomer().wantCurrent(keys...)
	p.far.wantCurrentAfterLag(keys...)

	p.db.change("cleared")
	must(t, p.near.Clear(t.Context()))
	last := p.newcomer()
	last.wantCurrent(keys...)

	p.server.Do("CONFIG", "SET", "maxmemory", "0")
	last.awaitUp()
	p.near.wantCurrent("roomy")
	p.far.wantCached("roomy")
}

func TestFullServerThatEvicts(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	p.server.Do("CONFIG", "SET", "maxmemory", "4mb")
	rdb, ballast := p.server.Client(t), strings.Repeat("x", 32<<10)
	keys := numbered("k", 300)
	for i, key := range keys {
		p.far.wantCurrent(key)
		p.db.change(key)
		must(t, writes[[]string{"Delete", "InvalidateTags"}[i%2]](p.near, key))
		rdb.Set(t.Context(), "ballast:"+key, ballast, 0)
	}
	if p.server.Info("evicted_keys") == "0" {
		t.Fatal("the server evicted nothing")
	}
	p.newcomer().wantCurrent(keys...)
	p.far.wantCurrentAfterLag(keys...)
}

// Tags and Clear leave entries in Redis, and only the store's own keys say that
// they are void.
func TestEvictedStoreKeyRevivesNothing(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{logKey, headKey, tagsKey, "lc:{lc}:*"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			keys := []string{"a", "b", "c"} // one for each reader, which mends what it reads
			nearCleared, farCleared := p.near.sibling("cleared"), p.far.sibling("cleared")
			p.far.warm(keys...)
			farCleared.warm(keys...)
			p.proxy.Refuse()
			p.db.change(keys...)
			must(t, p.near.InvalidateTags(t.Context(), keys...))
			must(t, nearCleared.Clear(t.Context()))
			if evict(t, p.server, pattern) == 0 {
				t.Fatal("nothing was evicted")
			}
			must(t, p.near.InvalidateTags(t.Context(), "unrelated")) // makes the key again
			trimLog(p.server)
			p.proxy.Heal()

			newcomer := p.newcomer()
			newcomer.wantCurrent("a")
			newcomer.sibling("cleared").wantCurrent("a")
			p.far.wantCurrentAfterLag("b")
			farCleared.wantCurrent("b")
			p.near.wantCurrent("c")
			nearCleared.wantCurrent("c")
		})
	}
}

func TestScriptFlush(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	for name, write := range writes {
		p.server.Do("SCRIPT", "FLUSH")
		p.near.wantCurrent(name)
		p.server.Do("SCRIPT", "FLUSH")
		p.newcomer().wantCached(name)
		p.server.Do("SCRIPT", "FLUSH")
		p.db.change(name)
		must(t, write(p.near, name))
		p.newcomer().wantCurrent(name)
	}
	wantEqual(t, "failed calls", p.near.Stats().Store.Errors, 0)
}

func TestFlushAllEmptiesEveryL1(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.near.warm("a", "b")
	p.far.warm("a", "b")
	p.db.change("a", "b") // the flush is the only invalidation
	p.server.Do("FLUSHALL")
	time.Sleep(maxLag)
	p.near.wantCurrent("a")
	p.far.wantCurrent("b")
	p.far.wantCached("a")
	wantEqual(t, "failed calls", p.near.Stats().Store.Errors+p.far.Stats().Store.Errors, 0)
}
