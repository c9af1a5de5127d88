package layered

import (
	"context"

	"example.com/layercache/internal/tier"
)

// A Member is a cache of a [Group], whatever its types, as an operator's tools see it.
// Its methods are those of [Cache], with keys as text.
//
// A string key is its own text. A key type with MarshalText and UnmarshalText, such as a
// UUID, uses those. Any other key has the text that names it in Redis: its fields,
// joined by colons. Text that is no key gives an error that tells the form.
type Member interface {
	Stats() Stats
	SetEnabled(bool)
	Clear(context.Context) error
	Delete(ctx context.Context, key string) error
	Inspect(ctx context.Context, key string) (Info, error)
	HotKeys(n int) []string

	// ChangedKeys returns up to 32 keys with the latest of [Stats].UnannouncedChanges, newest first.
	ChangedKeys() []Change

	// KeyForm describes the text of a key, such as "an integer".
	KeyForm() string
}

// A member is what a group itself needs of a cache.
type member interface {
	Member
	Close() error
	setGroupEnabled(bool)
}

// byText makes a cache a member.
type byText[K comparable, V any] struct{ *Cache[K, V] }

func (c byText[K, V]) Delete(ctx context.Context, text string) error {
	key, err := c.keys.Parse(text)
	if err != nil {
		return wrap(c.opts.Name, err)
	}
	if own, ok := any(key).(tier.Purged); ok {
		return c.InvalidateTags(ctx, own.PurgeTags()...)
	}
	return c.Cache.Delete(ctx, key)
}

func (c byText[K, V]) Inspect(ctx context.Context, text string) (Info, error) {
	key, err := c.keys.Parse(text)
	if err != nil {
		return Info{}, wrap(c.opts.Name, err)
	}
	return c.Cache.Inspect(ctx, key)
}

func (c byText[K, V]) HotKeys(n int) (texts []string) {
	for _, key := range c.Cache.HotKeys(n) {
		texts = append(texts, c.keys.Text(key))
	}
	return texts
}

func (c byText[K, V]) ChangedKeys() []Change { return c.changes.list() }

func (c byText[K, V]) KeyForm() string { return c.keys.Form() }
