package values

import (
	"errors"
	"slices"
)

// ErrInexact matches the error for a value that cannot be kept exactly.
var ErrInexact = errors.New("the value cannot be kept exactly")

// Config says how one cache handles its values.
type Config[V any] struct {
	Codec  Codec[V]  // nil for the default
	Clone  func(V) V // nil for a deep copy
	Stored bool      // whether the cache has a store
}

// A Keeper is all that a cache needs to take values in and hand them out. It is
// safe for concurrent use. Its methods run users' code, so they may panic.
type Keeper[V any] struct {
	// Fingerprint goes with what Keep encodes.
	Fingerprint uint64
	// Former is another fingerprint whose bytes Restore can read, or 0.
	Former uint64
	// Flat reports that a plain copy of Held.Value will do for a caller.
	Flat bool

	cfg      Config[V]
	ownCodec bool
	plan     *Plan[V]
}

// A Held value is the cache's own copy. It never changes.
type Held[V any] struct {
	Value   V
	encoded *string // stands in for Value when callers' copies must be decoded afresh
}

// NewKeeper returns a Keeper, or says why no V can be kept.
func NewKeeper[V any](cfg Config[V]) (*Keeper[V], error) {
	ownCodec := cfg.Codec != nil
	if !ownCodec {
		cfg.Codec = CBOR[V]()
	}
	plan, err := Inspect(cfg.Codec)
	if err != nil {
		return nil, err
	}
	return &Keeper[V]{Fingerprint: plan.Fingerprint, Flat: plan.Flat && cfg.Clone == nil, cfg: cfg, ownCodec: ownCodec, plan: plan}, nil
}

// Keep fills held from a value that a loader or Set gave, and returns the bytes
// to store. After an error that matches ErrInexact, held is still good for Copy.
func (k *Keeper[V]) Keep(held *Held[V], value V) (data []byte, err error) {
	if data, err = k.cfg.Codec.Marshal(value); err != nil {
		return nil, err
	}
	input := data
	if k.ownCodec { // it may share memory with the value that it encodes, or change what it decodes
		data, input = slices.Clone(data), slices.Clone(data)
	}
	return data, k.Restore(held, input, k.Fingerprint)
}

// Restore fills held from stored bytes, which it takes over. The fingerprint
// that they came with is Fingerprint or Former.
func (k *Keeper[V]) Restore(held *Held[V], data []byte, _ uint64) (err error) {
	if k.cfg.Clone == nil && k.plan.Clone == nil {
		held.encoded = new(string(data))
		_, err = k.cfg.Codec.Unmarshal(data)
		return err
	}
	held.Value, err = k.cfg.Codec.Unmarshal(data)
	return err
}

// Copy returns a caller's own copy.
func (k *Keeper[V]) Copy(held *Held[V]) (V, error) {
	switch {
	case k.cfg.Clone != nil:
		return k.cfg.Clone(held.Value), nil
	case held.encoded != nil:
		return k.cfg.Codec.Unmarshal([]byte(*held.encoded))
	}
	return k.plan.Clone(&held.Value), nil
}

// Size estimates the heap bytes behind held, whose encoding had encodedLen bytes.
func (k *Keeper[V]) Size(held *Held[V], encodedLen int) int64 {
	if held.encoded != nil {
		return int64(len(*held.encoded))
	}
	return k.plan.Size(&held.Value, encodedLen)
}
