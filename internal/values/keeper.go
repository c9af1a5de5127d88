package values

import (
	"errors"
	"reflect"
	"slices"
	"unsafe"
)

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

	cfg    Config[V]
	root   *node
	custom bool // the codec is the user's
	// opaque is set if the plan cannot be trusted to copy a V, so that Clone or else the codec must.
	opaque bool
	// readFormer decodes format 1's CBOR. It is nil if the codec reads its own former bytes.
	readFormer func([]byte, any) error
}

// A Held value is the cache's own copy. It never changes.
//
// A value is delicate if the fast copy would spoil it or never end: it reaches something
// twice, is very deep, or has a part that only its own methods can copy.
type Held[V any] struct {
	Value V
	// encoded is nil, or isDelicate, or stands in for Value when callers' copies must be decoded afresh.
	encoded *string
}

var isDelicate = new(string)

func (h *Held[V]) address() unsafe.Pointer { return unsafe.Pointer(&h.Value) }

func (h *Held[V]) mark(delicate bool) {
	if delicate {
		h.encoded = isDelicate
	}
}

// NewKeeper returns a Keeper, or says why no V can be kept.
func NewKeeper[V any](cfg Config[V]) (*Keeper[V], error) {
	if cfg.Codec == nil {
		cfg.Codec = Without[V]()
	}
	k, t := &Keeper[V]{cfg: cfg}, reflect.TypeFor[V]()
	var p plan
	switch c := cfg.Codec.(type) {
	case *binaryCodec[V]:
		if c.err != nil {
			return nil, c.err
		}
		if p, k.Fingerprint = c.plan, c.fingerprint; c.isDefault {
			k.Former, k.readFormer = formerCBOR(t)
		}
	case *jsonCodec[V]:
		p, k.Fingerprint, k.Former = c.plan, shape{tag: jsonTags}.fingerprint("json 2", t), formerJSON(t)
	default:
		name := typeName(reflect.TypeOf(c))
		p, k.custom = planFor[V](structureOnly), true
		k.Fingerprint = customFingerprint(name, t)
		if former := formerCustom(name, t); former != k.Fingerprint {
			k.Former = former
		}
	}

	k.root = p.root
	switch {
	case k.custom:
		// What a user's codec decodes may hold cycles, or pointers that are compared by identity.
		k.opaque = k.root.has(secretive|live) || cfg.Stored && k.root.has(open)
	case !k.root.has(unstorable):
	case cfg.Stored || cfg.Clone == nil && k.root.has(live):
		return nil, refusal(p.root, p.all, cfg.Stored)
	default:
		k.opaque = k.root.has(live)
	}
	k.Flat = !k.root.has(mutable) && cfg.Clone == nil
	return k, nil
}

// structureOnly plans every field as it is, for copying and weighing.
var structureOnly = rules{drops: func(reflect.Type, reflect.StructField) bool { return false }, noForms: true}

// Keep fills held from a value that a loader or Set gave, and returns the bytes
// to store. After an error that matches ErrInexact, held is still good for Copy.
func (k *Keeper[V]) Keep(held *Held[V], value V) (data []byte, err error) {
	held.Value = value
	intake := copier{ownText: true}
	switch c, isJSON := k.cfg.Codec.(*jsonCodec[V]); {
	case !k.cfg.Stored && !k.opaque:
	case !k.cfg.Stored && k.cfg.Clone != nil:
		held.Value = k.cfg.Clone(value)
		return nil, nil
	case k.custom:
		if data, err = k.keepByCodec(held, value); !errors.Is(err, ErrInexact) {
			return data, err
		}
		held.Value = value
	case isJSON:
		var decoded V
		if data, decoded, err = c.roundTrip(value); err == nil {
			held.Value, intake.ownText = decoded, false
		}
	default:
		data, intake.expected, err = encode(k.root, held.address())
	}
	if err := k.takeIn(held, &intake); err != nil {
		return nil, err
	}
	return data, err
}

// keepByCodec holds what a user's codec makes of the value, so that every tier gives the same.
func (k *Keeper[V]) keepByCodec(held *Held[V], value V) ([]byte, error) {
	data, err := k.cfg.Codec.Marshal(value)
	if err != nil {
		return nil, err
	}
	// The codec may share memory with the value that it encodes, or change what it decodes.
	if err := k.Restore(held, slices.Clone(data), k.Fingerprint); err != nil || !k.cfg.Stored {
		return nil, err
	}
	return slices.Clone(data), nil
}

// takeIn replaces held.Value with a deep copy, and so learns whether it is delicate.
func (k *Keeper[V]) takeIn(held *Held[V], c *copier) error {
	c.copy(k.root, held.address(), held.address())
	held.mark(c.delicate)
	return c.err
}

// Restore fills held from stored bytes, which it takes over. The fingerprint
// that they came with is Fingerprint or Former.
func (k *Keeper[V]) Restore(held *Held[V], data []byte, fingerprint uint64) (err error) {
	*held = Held[V]{}
	switch _, isBinary := k.cfg.Codec.(*binaryCodec[V]); {
	case isBinary && fingerprint == k.Fingerprint:
		delicate, err := decode(k.root, held.address(), data)
		held.mark(delicate)
		return err
	case k.readFormer != nil:
		err = k.readFormer(data, &held.Value)
	case k.opaque && k.cfg.Clone == nil:
		encoded := string(data)
		if _, err = k.cfg.Codec.Unmarshal(data); err == nil {
			held.encoded = &encoded
		}
	default:
		held.Value, err = k.cfg.Codec.Unmarshal(data)
	}
	if err == nil && !k.custom { // the types' own methods may have built something delicate
		return k.takeIn(held, new(copier))
	}
	return err
}

// Copy returns a caller's own copy.
func (k *Keeper[V]) Copy(held *Held[V]) (V, error) {
	switch {
	case k.cfg.Clone != nil:
		return k.cfg.Clone(held.Value), nil
	case held.encoded == nil:
		value := held.Value
		k.root.detach(unsafe.Pointer(&value), held.address())
		return value, nil
	case held.encoded == isDelicate:
		value, c := held.Value, new(copier)
		c.copy(k.root, unsafe.Pointer(&value), held.address())
		return value, c.err
	}
	return k.cfg.Codec.Unmarshal([]byte(*held.encoded))
}

// Same reports whether two held values are equal: by V's method Equal if it has one, and otherwise
// field by field, whatever the order of maps. If that cannot be told, they count as equal.
func (k *Keeper[V]) Same(a, b *Held[V]) (same bool) {
	defer func() { same = recover() != nil || same }()
	_, hasEqual := any(a.Value).(interface{ Equal(V) bool })
	if !hasEqual && k.cfg.Clone != nil && k.root.has(partial|dynamic|polymorphic|live) {
		return true // Clone may share a value that callers change under a lock of its own
	}
	if hasEqual || k.opaque {
		x, errX := k.Copy(a)
		y, errY := k.Copy(b)
		if errX != nil || errY != nil {
			return true
		}
		if own, ok := any(x).(interface{ Equal(V) bool }); ok {
			return own.Equal(y)
		}
		a, b = &Held[V]{Value: x}, &Held[V]{Value: y}
	}
	return (&comparer{lenient: true}).compare(k.root, a.address(), b.address()) == nil
}

// Size estimates the heap bytes behind held, whose encoding had encodedLen bytes.
func (k *Keeper[V]) Size(held *Held[V], encodedLen int) int64 {
	if held.encoded != nil && held.encoded != isDelicate {
		return int64(len(*held.encoded))
	}
	s := scale{delicate: held.encoded != nil || k.opaque, wary: k.custom && encodedLen > 0}
	if s.weigh(k.root, held.address()); s.skipped {
		return max(s.bytes, opaqueFactor*int64(encodedLen))
	}
	return s.bytes
}
