package layered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"

	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/slots"
	"example.com/layercache/internal/tier"
	"example.com/layercache/localcache"
)

// groupName is the name of a group in errors, and of its writes in the store's log.
const groupName = "(group)"

// GroupOptions configures a [Group]. The zero value is a group without a store.
type GroupOptions struct {
	// Store is the shared tier of all the group's caches.
	Store Store

	// LocalBytes bounds L1 for all caches together. Memory moves to the caches in which
	// it saves the most misses. The default is 256 MiB; negative turns L1 off.
	LocalBytes int64

	// MaxLoads is how many loaders run at once in all caches together. One cache gets
	// at most three quarters of the slots that the others leave free. A loader lends its
	// slot while it waits for another cache of the group. The default is 64.
	MaxLoads int

	// Observer, if set, is told of the reads that leave L1, and of loads. The module
	// contrib/otelcache has one for OpenTelemetry.
	Observer Observer

	// Logger is the default for the caches' [Options].Logger.
	Logger *slog.Logger
}

// A Group is any number of caches that share a store, memory and loader slots, and
// that are operated as one. Caches join it through [Options].Group. It is safe for
// concurrent use.
type Group struct {
	opts       GroupOptions
	memory     *localcache.Budget
	slots      *slots.Pool
	background *allowance
	view       *coherence.View // that its caches share, if there is no store

	// writer is a cache that holds nothing and is no member. The group's own
	// invalidations go through it, so they are marked and retried as any cache's are.
	writer *Cache[bool, bool]
	closed func() error

	joining sync.Mutex // is held while a cache is opened, which may wait for the store; it comes before mu

	mu      sync.Mutex
	members map[string]member // nil once the group is closed
	off     bool
}

// NewGroup returns a group with no caches, or an error that names the option at
// fault. Call [Group.Close] when done with it.
func NewGroup(opts GroupOptions) (*Group, error) {
	if isNilPointer(reflect.ValueOf(opts.Store)) {
		return nil, fmt.Errorf("layered: GroupOptions.Store is a nil %T; leave it unset for a group without a store", opts.Store)
	}
	if isNilPointer(reflect.ValueOf(opts.Observer)) {
		return nil, fmt.Errorf("layered: GroupOptions.Observer is a nil %T", opts.Observer)
	}
	if err := notNegative("GroupOptions.MaxLoads", opts.MaxLoads); err != nil {
		return nil, fmt.Errorf("layered: %w", err)
	}
	opts.LocalBytes, opts.MaxLoads = cmp.Or(opts.LocalBytes, 256<<20), cmp.Or(opts.MaxLoads, 64)

	g := &Group{opts: opts, slots: slots.NewShared(opts.MaxLoads), members: map[string]member{}}
	g.background = newAllowance(opts.MaxLoads/backgroundShare, nil)
	if opts.Store == nil {
		g.view = tier.NewSoloView()
	}
	g.closed = sync.OnceValue(g.close)
	var err error
	if g.memory, err = localcache.NewBudget(max(opts.LocalBytes, noL1)); err != nil {
		return nil, wrap(groupName, err)
	}
	g.writer, err = open(Options[bool, bool]{Name: groupName, TTL: forever, Store: opts.Store, LocalBytes: -1, Logger: opts.Logger}, g.view)
	if err != nil {
		return nil, wrap(groupName, err)
	}
	return g, nil
}

// join adds the cache that open makes, unless its name is taken.
func (g *Group) join(name string, open func() (member, error)) error {
	g.joining.Lock()
	defer g.joining.Unlock()
	g.mu.Lock()
	closed, taken := g.members == nil, g.members[name] != nil || name == groupName
	g.mu.Unlock()
	switch {
	case closed:
		return fmt.Errorf("Options.Group: %w", ErrClosed)
	case taken:
		return errors.New("Options.Group has a cache of this name already")
	}
	m, err := open()
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[name] = m
	m.setGroupEnabled(!g.off)
	return nil
}

// leave frees the name of a cache that has been closed.
func (g *Group) leave(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.members, name)
}

// InvalidateTags is [Cache.InvalidateTags]: it reaches every cache of the store, on
// every instance, and joins an [Update]. The group needs no caches of its own for
// that. Without a store it reaches the group's caches.
func (g *Group) InvalidateTags(ctx context.Context, tags ...string) error {
	return g.writer.InvalidateTags(ctx, tags...)
}

// SetEnabled is [Cache.SetEnabled] for all of the group's caches, those that join later
// too. Each cache also has its own switch, and is on only while both are.
func (g *Group) SetEnabled(enabled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.off = !enabled
	for _, m := range g.members {
		m.setGroupEnabled(enabled)
	}
}

// Caches returns the group's open caches, by name.
func (g *Group) Caches() []Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	var caches []Member
	for _, name := range slices.Sorted(maps.Keys(g.members)) {
		caches = append(caches, g.members[name])
	}
	return caches
}

// Stats returns the statistics of the group's own work, under the name "(group)": its
// calls of InvalidateTags, the health of its store, and in Disabled its own switch.
// The caches count their work apart; see [Group.Caches].
func (g *Group) Stats() Stats {
	s := g.writer.Stats()
	g.mu.Lock()
	defer g.mu.Unlock()
	s.Disabled = g.off
	return s
}

// Store returns the group's store, or nil if it has none.
func (g *Group) Store() Store { return g.opts.Store }

// Close closes all of the group's caches at once, as [Cache.Close] does, and refuses
// new ones. It leaves the store open.
func (g *Group) Close() error { return g.closed() }

func (g *Group) close() error {
	g.joining.Lock()
	defer g.joining.Unlock()
	g.mu.Lock()
	caches := append(slices.Collect(maps.Values(g.members)), byText[bool, bool]{g.writer})
	g.members = nil
	g.mu.Unlock()

	failures := make([]error, len(caches))
	var closing sync.WaitGroup
	for i, c := range caches {
		closing.Go(func() { failures[i] = c.Close() })
	}
	closing.Wait()
	return errors.Join(failures...)
}
