package bench

import (
	"context"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/layercache/layered"
)

// firstID gives every id the same width in every encoding, so that entries of
// one type are all the same size.
const firstID = 1 << 20

// A form is a type of value. Its check is cheap enough to run on every timed
// read; TestPeersReturnWhatWasLoaded compares whole values.
type form[V any] struct {
	build func(i int) V
	check func(v V, i int) bool
}

// A shop has 12 fields and is about 290 bytes as JSON. T is the type of its tags.
type shop[T any] struct {
	ID      int64     `json:"id"`
	Name    string    `json:"name"`
	Owner   string    `json:"owner"`
	Street  string    `json:"street"`
	City    string    `json:"city"`
	Phone   string    `json:"phone"`
	Rating  float64   `json:"rating"`
	Reviews int       `json:"reviews"`
	Open    bool      `json:"open"`
	Version int64     `json:"version"`
	Updated time.Time `json:"updated"`
	Tags    T         `json:"tags"`
}

type (
	fullShop = shop[[]string]
	flatShop = shop[string] // nothing mutable behind it
)

// newShop gives each shop its own strings, as a database driver would.
func newShop[T any](i int, tags T) shop[T] {
	own := strings.Clone
	return shop[T]{
		ID: int64(firstID + i), Name: own("Harbour Street Coffee Roasters"), Owner: own("Harbour Trading Ltd"),
		Street: own("214 Old Harbour Street"), City: own("Wellington"), Phone: own("+64 4 555 0142"),
		Rating: 4.6, Reviews: 1284, Open: true, Version: 1,
		Updated: time.Date(2024, 5, 17, 9, 30, 0, 0, time.UTC), Tags: tags,
	}
}

var (
	fullShops = form[fullShop]{
		func(i int) fullShop { return newShop(i, strings.Split(strings.Clone("coffee,bakery,wifi"), ",")) },
		func(s fullShop, i int) bool { return s.ID == int64(firstID+i) && len(s.Tags) == 3 },
	}
	sharedShops = form[*fullShop]{
		func(i int) *fullShop { return new(fullShops.build(i)) },
		func(s *fullShop, i int) bool { return s.ID == int64(firstID+i) && len(s.Tags) == 3 },
	}
	flatShops = form[flatShop]{
		func(i int) flatShop { return newShop(i, strings.Clone("coffee,bakery,wifi")) },
		func(s flatShop, i int) bool { return s.ID == int64(firstID+i) && s.Tags != "" },
	}
	pairs = form[[2]int64]{
		func(i int) [2]int64 { return [2]int64{int64(firstID + i), 1} },
		func(p [2]int64, i int) bool { return p == [2]int64{int64(firstID + i), 1} },
	}
)

// A document holds either text or bytes that do not compress.
type document struct {
	ID   int64  `json:"id"`
	Text string `json:"text,omitempty"`
	Data []byte `json:"data,omitempty"`
}

type payload struct {
	name string
	size int
	form func(size func(i int) int) form[document]
}

var payloads = []payload{
	{"16B", 16, texts}, {"300B", 300, texts}, {"10KiB", 10 << 10, texts}, {"1MiB", 1 << 20, texts},
	{"10KiB-random", 10 << 10, noises}, {"1MiB-random", 1 << 20, noises},
}

// table returns as many documents as fit well within every cache's default L1.
func (p payload) table(most int) *table[string, document] {
	return newTable(min(most, 32<<20/p.size), p.form(func(int) int { return p.size }))
}

// excerpt returns the part of a 2 MiB source that is document i.
func excerpt[S string | []byte](source S, i, size int) S { return source[i*4099%(1<<20):][:size] }

func texts(size func(int) int) form[document] {
	source := prose()
	return form[document]{
		func(i int) document { return document{ID: int64(firstID + i), Text: excerpt(source, i, size(i))} },
		func(d document, i int) bool {
			want := excerpt(source, i, size(i))
			return d.ID == int64(firstID+i) && len(d.Text) == len(want) && strings.HasSuffix(d.Text, want[len(want)-16:])
		},
	}
}

func noises(size func(int) int) form[document] {
	source := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source) // never fails
	return form[document]{
		func(i int) document { return document{ID: int64(firstID + i), Data: excerpt(source, i, size(i))} },
		func(d document, i int) bool {
			want := excerpt(source, i, size(i))
			return d.ID == int64(firstID+i) && len(d.Data) == len(want) && d.Data[len(want)-1] == want[len(want)-1]
		},
	}
}

// prose is made-up words, drawn with the skewed frequencies of a language.
var prose = sync.OnceValue(func() string {
	const letters = "eeeeeeettttaaaaooooiiinnnssshhhrrrddllccuumwfgypbvk"
	random := rand.New(rand.NewPCG(1, 1))
	words := make([][]byte, 10_000)
	for i := range words {
		for range 2 + random.IntN(2+bits.Len(uint(i))/2) { // common words are short
			words[i] = append(words[i], letters[random.IntN(len(letters))])
		}
	}
	var text []byte
	for ranks := rand.NewZipf(random, 1.1, 2, uint64(len(words)-1)); len(text) < 2<<20; {
		text = append(append(text, words[ranks.Uint64()]...), ' ')
	}
	return string(text)
})

// A table stands for the database: it answers at once, and counts its loads.
type table[K comparable, V any] struct {
	form[V]
	keys  []K
	index func(K) int
	loads atomic.Int64
}

func keyedTable[K comparable, V any](n int, f form[V], key func(id int) K, id func(K) int) *table[K, V] {
	t := &table[K, V]{form: f, keys: make([]K, n), index: func(k K) int { return id(k) - firstID }}
	for i := range t.keys {
		t.keys[i] = key(firstID + i)
	}
	return t
}

func newTable[V any](n int, f form[V]) *table[string, V] {
	const prefix = "shop:"
	return keyedTable(n, f,
		func(id int) string { return prefix + strconv.Itoa(id) },
		func(key string) int {
			id, _ := strconv.Atoi(key[len(prefix):]) // a wrong id fails the value's check
			return id
		})
}

func (t *table[K, V]) load(_ context.Context, key K) (V, error) {
	t.loads.Add(1)
	i := t.index(key)
	if i >= len(t.keys) {
		return *new(V), layered.ErrNotFound
	}
	return t.build(i), nil
}

// A call makes request number n of a workload, and checks the answer.
type call func(ctx context.Context, n int) error

// reads returns the call that reads keys in the given order, over and over.
// The order's length is a power of two, which keeps a division off the L1 path.
func (t *table[K, V]) reads(get func(context.Context, K) (V, error), order []int32) call {
	keys, check, mask := t.keys, t.check, len(order)-1
	return func(ctx context.Context, n int) error {
		i := int(order[n&mask])
		if v, err := get(ctx, keys[i]); err != nil || !check(v, i) {
			return wrong(i, err)
		}
		return nil
	}
}

func wrong(i int, err error) error {
	if err != nil {
		return fmt.Errorf("key %d: %w", i, err)
	}
	return fmt.Errorf("key %d: wrong value", i)
}

// newOrder returns at least n indexes, and a power of two of them.
func newOrder(n int, index func(n int) int) []int32 {
	order := make([]int32, 1<<bits.Len(uint(n-1)))
	for i := range order {
		order[i] = int32(index(i))
	}
	return order
}

func inTurn(keys int) []int32 { return newOrder(keys, func(n int) int { return n % keys }) }

// zipf scatters the popular keys, so that they are not neighbours in memory.
func zipf(keys int) []int32 {
	random := rand.New(rand.NewPCG(2, 2))
	byRank, ranks := random.Perm(keys), rand.NewZipf(random, 1.01, 1, uint64(keys-1))
	return newOrder(max(keys, 1<<16), func(int) int { return byRank[ranks.Uint64()] })
}
