package flight

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	"example.com/layercache/internal/coherence"
)

func TestOneMutexPerKeyWhileItIsPinned(t *testing.T) {
	var table Table[int]
	var counts [4]int // each is guarded by its key's mutex alone
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for i := range 2000 {
				table.With(strconv.Itoa(i%4), func(*Key[int]) { counts[i%4]++ })
			}
		})
	}
	workers.Wait()
	if counts != [4]int{4000, 4000, 4000, 4000} || table.Len() != 0 {
		t.Errorf("counts = %v, with %d keys left", counts, table.Len())
	}
}

func TestListedFlightKeepsItsKey(t *testing.T) {
	var table Table[int]
	var flights [3]Flight[int]
	listed := func() (owners []int) {
		table.Each(func(k *Key[int]) { owners = slices.AppendSeq(owners, k.Flights) })
		return owners
	}
	for i := range flights {
		table.With("k", func(k *Key[int]) { k.List(&flights[i], i) })
	}
	for _, step := range []struct {
		unlist int
		left   []int
	}{{1, []int{2, 0}}, {2, []int{0}}, {0, nil}} {
		table.With("k", func(k *Key[int]) {
			k.Unlist(&flights[step.unlist])
			k.Unpin()
		})
		if got := listed(); !slices.Equal(got, step.left) || table.Len() != min(len(got), 1) {
			t.Errorf("without %d: flights %v of %d keys", step.unlist, got, table.Len())
		}
	}
}

func TestVoidClosesAFlightToLaterReaders(t *testing.T) {
	var f Flight[int]
	early := coherence.Now()
	f.Void()
	late := coherence.Now()
	f.Void() // the first invalidation is the one that counts
	if !f.Voided() || !f.OpenTo(early) || f.OpenTo(late) {
		t.Errorf("voided %v, open to an earlier read %v, to a later one %v", f.Voided(), f.OpenTo(early), f.OpenTo(late))
	}
	if f.Restart(); f.Voided() || !f.OpenTo(coherence.Now()) {
		t.Error("a restarted flight is still void")
	}
}

func TestLandWakesReaders(t *testing.T) {
	var table Table[int]
	var f Flight[int]
	table.With("k", func(k *Key[int]) { k.List(&f, 0) })
	select {
	case <-f.Done():
		t.Fatal("done before it landed")
	default:
	}
	f.Land()
	if <-f.Done(); !f.Landed() {
		t.Error("not landed")
	}
}

func TestTableShrinks(t *testing.T) {
	var table Table[int]
	var keys []*Key[int]
	for i := range 100_000 {
		keys = append(keys, table.Pin(strconv.Itoa(i)))
	}
	for _, k := range keys {
		k.Unpin()
	}
	for i := range table.shards {
		if peak := table.shards[i].peak; peak > smallShard {
			t.Fatalf("an empty shard still has the map that held %d keys", peak)
		}
	}
}
