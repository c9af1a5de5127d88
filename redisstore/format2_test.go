package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// Format 2. Beside reading it, every later release must write what a release that
// knows only this can read, or say in the changelog how to upgrade.
const (
	headKey, logKey, wakeKey = "lc:{lc}:head", "lc:{lc}:log", "lc:{lc}:wake"
	marksKey, tagsKey        = "lc:{lc}:marks", "lc:{lc}:tags"
	keyStampsKey             = "lc:{lc}:keys:0d6b3" // of the cache "shop"
	rosterKey                = "lc:{lc}:roster"
	shopKey                  = "lc:shop:42"

	// The epoch is the position of the log's first record.
	epoch = 0x05000000000000

	// The tags that stand for all of the cache "shop", for any of its keys, and for its key 42.
	clearTag, anyKeyTag, keyTag = "7d709047ea6ee76f", "c35acc0000000000", "835acdd076d742b9"

	// The epoch; the last record's position and nonce; where the log was last trimmed, and the bytes since.
	goldenHead = "<05000000000000> %014x %x <05000000000000> <00000000000032>"

	// Stamp, token, position, epoch, fingerprint.
	goldenLeaseFields = "<05000000000001> <aaaaaaaaaaaaaaaa> <05000000000000> <0005000000000000> fedec6abd5be4200"

	// An entry is "LC1" and parts, each of which opens with its kind, deadline and size. A value goes
	// on with its expiry; flags, TTL, load time and tags; the encoded value; and a checksum.
	goldenShop  = "0600540642616b657279" // {42, "Bakery"} in the default codec
	goldenValue = "4c4331 56 <1a000000000000> <0000000000005a> " + goldenLeaseFields +
		" <1a000000000000> 00 80c8ceb40d [01] 01 " + goldenTag + " " + goldenShop + " <5978c14c>"
	goldenAbsence = "4c4331 56 <1a000000000000> <00000000000047> " + goldenLeaseFields +
		" <1a000000000000> 01 808ece1c [01] 00 <83e84778>"
	// A value whose loader read the key 42 has that key's tag, and that entry's.
	goldenDependent = "4c4331 56 <1a000000000000> <00000000000062> " + goldenLeaseFields +
		" <1a000000000000> 00 80c8ceb40d [01] 02 " + goldenTag + " " + keyTag + " " + goldenShop + " <cbc5a5c4>"
	goldenLease = "4c4331 4c <1a000000000000> 00000000000036 " + goldenLeaseFields + " 00" // nobody waits
	// A mark with its stamp and transaction, and a DoubleDelete window.
	goldenMark = "4c4331 4d <1a000000000000> 0000000000001e <05000000000001> <bbbbbbbbbbbbbbbb> 44 <1a000000000000> 0000000000000f"

	// A record opens with the previous one's position and nonce, the server's time, and its own nonce.
	// Then come the action, the transaction, DoubleDelete, the cache's name, the keys and the tags.
	goldenLinks      = "<05000000000000> <cccccccccccccccc> <05000000000002> <dddddddddddddddd> "
	goldenFirst      = "00000000000000 0000000000000000 <05000000000000> <cccccccccccccccc> " + goldenNothing
	goldenNothing    = "00 0000000000000000 00000000000000 0000 0000"
	goldenPlain      = goldenLinks + "00 0000000000000000 00000003938700 0004 73686f70 "
	goldenDelete     = goldenPlain + "0001 00000000000000 0002 3432" // a version of 0 is any before the record
	goldenSet        = goldenLinks + "00 0000000000000000 00000000000000 0004 73686f70 0001 <05000000000001> 0002 3432"
	goldenInvalidate = goldenPlain + "0000 " + goldenTag
	goldenClear      = goldenPlain + "0000 " + clearTag
	goldenMarkTag    = goldenLinks + "6d <bbbbbbbbbbbbbbbb> 00000003938700 0004 73686f70 0000 " + goldenTag
	goldenLiftTag    = goldenLinks + "6c <bbbbbbbbbbbbbbbb> 00000003938700 0004 73686f70 0000 " + goldenTag

	goldenTagMark = "<bbbbbbbbbbbbbbbb> " + goldenTag // a member of marksKey, scored by its deadline

	// How the lease ended, its stamp, the cache's name, and the key.
	goldenWakeUp = "56 <05000000000001> 0004 73686f70 3432"
)

// A golden is a Redis that holds format 2.
type golden struct {
	*redis.Client
	t *testing.T
}

func (g golden) do(args ...any) {
	g.t.Helper()
	must(g.t, g.Do(g.t.Context(), args...).Err())
}

// headAfter returns the golden head of a log that ends with the bytes record.
func headAfter(position int64, record string) string {
	return fmt.Sprintf(goldenHead, position, record[22:30])
}

// append adds a record to the log.
func (g golden) append(position int64, record string) {
	g.t.Helper()
	record = unhex(g.t, record)
	g.do("eval", "redis.call('XADD', KEYS[1], ARGV[1], 'r', ARGV[2]) return redis.call('HSET', KEYS[2], 'head', ARGV[3])",
		2, logKey, headKey, fmt.Sprint(position, "-0"), record, unhex(g.t, headAfter(position, record)))
}

// startGolden returns a log of one record, with a value, an absence and a dependent value.
func startGolden(t *testing.T) golden {
	g := golden{redistest.Start(t).Client(t), t}
	g.append(epoch, goldenFirst)
	g.do("zadd", marksKey, "+inf", "floor")
	g.do("zadd", tagsKey, 0, "floor")
	g.do("zadd", keyStampsKey, 0, "floor")
	for key, entry := range map[string]string{shopKey: goldenValue, "lc:shop:404": goldenAbsence, "lc:shop:43": goldenDependent} {
		g.do("set", key, unhex(t, entry), "ex", 3600)
	}
	return g
}

func TestReadsFormat2(t *testing.T) {
	const later = epoch + 2
	void, absent := errUnexpectedLoad, layered.ErrNotFound
	for name, tc := range map[string]struct {
		command                   []any
		value, dependent, absence error
	}{
		"nothing invalidated":    {[]any{"ping"}, nil, nil, absent},
		"a stamp before a value": {[]any{"zadd", tagsKey, epoch, unhex(t, goldenTag)}, nil, nil, absent},
		"a tag's stamp":          {[]any{"zadd", tagsKey, later, unhex(t, goldenTag)}, void, void, absent},
		"the tags' floor":        {[]any{"zadd", tagsKey, later, "floor"}, void, void, absent},
		"a key's stamp":          {[]any{"zadd", keyStampsKey, later, unhex(t, keyTag)}, nil, void, absent},
		"a Clear's stamp":        {[]any{"hset", headKey, unhex(t, clearTag), later}, void, void, void},
		"a tag's mark":           {[]any{"zadd", marksKey, 0x1a000000000000, unhex(t, goldenTagMark)}, void, void, absent},
		"a key's mark":           {[]any{"set", shopKey, unhex(t, goldenMark)}, void, nil, absent},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			g.do(tc.command...)
			// The record that came with a stamp has been trimmed, and one about nothing follows it.
			g.do("del", logKey)
			g.append(later+1, "05000000000002 dddddddddddddddd 05000000000003 eeeeeeeeeeeeeeee "+goldenNothing)
			c := openWithoutDatabase(t, g.Client)
			wantShop(t, c, 42, tc.value)
			wantShop(t, c, 43, tc.dependent)
			wantShop(t, c, 404, tc.absence)
		})
	}
}

func TestObeysRecordsOfFormat2(t *testing.T) {
	for name, record := range map[string]string{
		"Delete": goldenDelete, "Set": goldenSet, "InvalidateTags": goldenInvalidate, "Clear": goldenClear,
		"a mark": goldenMarkTag, "its lifting": goldenLiftTag,
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			c := openWithoutDatabase(t, g.Client)
			wantShop(t, c, 42, nil)
			g.append(epoch+2, record)
			redistest.Await(t, "the entry to go", func() bool {
				_, ok, _ := c.GetIfPresent(t.Context(), 42)
				return !ok
			})
			if s := c.Stats(); s.Invalidations.Received != 1 || s.Store.Gaps != 0 || !s.Store.Up {
				t.Errorf("%+v, %+v", s.Invalidations, s.Store)
			}
		})
	}
}

func TestWaitsForALeaseOfFormat2(t *testing.T) {
	g := startGolden(t)
	g.do("set", shopKey, unhex(t, goldenLease))
	c, done := openWithoutDatabase(t, g.Client), make(chan struct{})
	go func() {
		defer close(done)
		wantShop(t, c, 42, nil)
	}()
	redistest.Await(t, "the reader to say that it waits", func() bool {
		return g.GetRange(t.Context(), shopKey, 56, 56).Val() == "\x01"
	})
	g.do("set", shopKey, unhex(t, goldenValue))
	g.do("xadd", wakeKey, "*", "w", unhex(t, goldenWakeUp))
	select {
	case <-done:
	case <-time.After(5 * time.Second): // it asks again by itself only after 10
		t.Error("the wake-up did not end the wait")
		<-done
	}
}

// last returns the position and one field of a stream's last entry.
func (g golden) last(stream, field string) (position int64, text string) {
	g.t.Helper()
	entries, err := g.XRevRangeN(g.t.Context(), stream, "+", "-", 1).Result()
	must(g.t, err)
	_, err = fmt.Sscanf(entries[0].ID, "%d-", &position)
	must(g.t, err)
	text, _ = entries[0].Values[field].(string)
	return position, text
}

// wantRecord wants the log to end with record, and returns its position.
func (g golden) wantRecord(what, record string) int64 {
	g.t.Helper()
	position, text := g.last(logKey, "r")
	wantBytes(g.t, what, text, record)
	wantBytes(g.t, "the head", g.HGet(g.t.Context(), headKey, "head").Val(), headAfter(position, text))
	return position
}

// wantStamp wants a command to read the number position.
func (g golden) wantStamp(position int64, command ...any) {
	g.t.Helper()
	reply, err := g.Do(g.t.Context(), command...).Result()
	if reply != fmt.Sprint(position) && reply != float64(position) {
		g.t.Errorf("%q = %v, %v; want %d", command, reply, err, position)
	}
}

func TestWritesFormat2(t *testing.T) {
	ctx, g := t.Context(), golden{redistest.Start(t).Client(t), t}
	var c *layered.Cache[int64, Shop]
	c = open(t, g.Client, layered.Options[int64, Shop]{
		Jitter: -1, DoubleDelete: time.Minute,
		Load: func(ctx context.Context, id int64) (Shop, error) {
			switch id {
			case 404:
				return Shop{}, layered.ErrNotFound
			case 43:
				return c.Get(ctx, 42)
			}
			layered.AddTags(ctx, "city:Oslo")
			wantBytes(t, "a lease", g.Get(ctx, shopKey).Val(), goldenLease)
			return bakery, g.SetRange(ctx, shopKey, 56, "\x01").Err() // someone waits
		},
	})
	g.wantRecord("the first record", goldenFirst)

	wantShop(t, c, 42, nil)
	wantShop(t, c, 43, nil)
	wantShop(t, c, 404, layered.ErrNotFound)
	redistest.Await(t, "the fills and the wake-up", func() bool {
		_, wakeUp := g.last(wakeKey, "w")
		return c.Stats().Local.KeyLocks == 0 && wakeUp != ""
	})
	_, wakeUp := g.last(wakeKey, "w")
	wantBytes(t, "a wake-up", wakeUp, goldenWakeUp)
	wantBytes(t, "a value", g.Get(ctx, shopKey).Val(), goldenValue)
	wantBytes(t, "a dependent value", g.Get(ctx, "lc:shop:43").Val(), goldenDependent)
	wantBytes(t, "an absence", g.Get(ctx, "lc:shop:404").Val(), goldenAbsence)

	must(t, c.Set(ctx, 42, bakery))
	g.wantRecord("Set", goldenSet)
	must(t, c.Delete(ctx, 42))
	position := g.wantRecord("Delete", goldenDelete)
	g.wantStamp(position, "zscore", keyStampsKey, unhex(t, keyTag))
	g.wantStamp(position, "hget", headKey, unhex(t, anyKeyTag))
	must(t, c.InvalidateTags(ctx, "city:Oslo"))
	position = g.wantRecord("InvalidateTags", goldenInvalidate)
	g.wantStamp(position, "zscore", tagsKey, unhex(t, goldenTag))
	g.wantStamp(position, "hget", headKey, "tags")
	g.wantStamp(0, "zscore", tagsKey, "floor")
	must(t, c.Clear(ctx))
	g.wantStamp(g.wantRecord("Clear", goldenClear), "hget", headKey, unhex(t, clearTag))

	must(t, layered.Update(ctx, func(ctx context.Context) error {
		err := c.Delete(ctx, 42)
		wantBytes(t, "a key's mark", g.Get(ctx, shopKey).Val(), goldenMark)
		return err
	}))
	must(t, layered.Update(ctx, func(ctx context.Context) error {
		err := c.InvalidateTags(ctx, "city:Oslo")
		g.wantRecord("a tag's mark", goldenMarkTag)
		marks, errMarks := g.ZRange(ctx, marksKey, 0, -1).Result()
		if len(marks) != 2 || marks[1] != "floor" {
			t.Fatalf("the marks are %q", marks)
		}
		wantBytes(t, "the mark's member", marks[0], goldenTagMark)
		return errors.Join(err, errMarks)
	}))
	g.wantRecord("its lifting", goldenLiftTag)

	roster := g.ZRange(ctx, rosterKey, 0, -1).Val()
	if _, record := g.last(logKey, "r"); !slices.Equal(roster, []string{record[22:26], "floor"}) { // its nonces begin with its id
		t.Errorf("the roster is %q", roster)
	}

	keys := g.Keys(ctx, "lc:{*").Val()
	if slices.Sort(keys); !slices.Equal(keys, []string{headKey, keyStampsKey, logKey, marksKey, rosterKey, tagsKey, wakeKey}) {
		t.Errorf("the store's keys are %q", keys)
	}
}
