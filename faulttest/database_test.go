package faulttest

import (
	"context"
	"fmt"
	"sync"
)

// A database has a row for every key, whose value names the key and a version.
type database struct {
	mu       sync.Mutex
	versions map[string]int
	loads    int
	loadsBy  map[string]int
	stopped  int // loads now at a gate
	gates    map[string]*gate
}

// A gate stops one load after it has read its row.
type gate struct{ reached, open chan struct{} }

func newDatabase() *database {
	return &database{versions: map[string]int{}, loadsBy: map[string]int{}, gates: map[string]*gate{}}
}

func (db *database) value(key string) string {
	db.mu.Lock()
	defer db.mu.Unlock()
	return fmt.Sprintf("%s=v%d", key, db.versions[key])
}

func (db *database) change(keys ...string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, key := range keys {
		db.versions[key]++
	}
}

func (db *database) loadCount() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loads
}

// loadsOf returns how often any of keys was loaded.
func (db *database) loadsOf(keys ...string) (n int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, key := range keys {
		n += db.loadsBy[key]
	}
	return n
}

// stopNextLoad puts a gate in the way of the next load of key.
func (db *database) stopNextLoad(key string) *gate {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.gates[key] = &gate{make(chan struct{}), make(chan struct{})}
	return db.gates[key]
}

func (db *database) countStopped(change int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.stopped += change
	return db.stopped
}

func (db *database) load(ctx context.Context, key string) (string, error) {
	value := db.value(key)
	db.mu.Lock()
	db.loads++
	db.loadsBy[key]++
	g := db.gates[key]
	delete(db.gates, key)
	db.mu.Unlock()
	if g != nil {
		db.countStopped(1)
		defer db.countStopped(-1)
		close(g.reached)
		select {
		case <-g.open:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return value, nil
}

// numbered returns n keys that begin with prefix.
func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}
