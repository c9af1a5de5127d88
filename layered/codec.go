package layered

import (
	"reflect"

	"example.com/layercache/internal/values"
)

// A Codec turns values into stored bytes and back. It must be safe for
// concurrent use. The cache only reads what Marshal returns, and gives Unmarshal
// bytes that it may keep. Bytes that fail to decode are a miss.
//
// A codec of your own is trusted: every caller gets what it decodes.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON returns a codec that stores values as JSON. It decodes each value that it
// encodes, and one that JSON would change is returned to its callers but not stored.
func JSON[V any]() Codec[V] { return values.JSON[V]() }

// Without returns the default codec, made to leave out fields that you cannot tag
// cbor:"-", such as the database handle in a generated entity. Callers get them as zero values.
//
// A name is either "field", which matches in every struct that V is declared to
// contain, or "Type.field". [New] returns an error for a name that matches nothing.
func Without[V any](fields ...string) Codec[V] { return values.Without[V](fields...) }

// Register lets the default codec store a T inside an interface, and with it pointers
// to T and slices, arrays and maps of T. Built-in and common standard types need no call.
//
// Call it at start-up in every program that shares the cache. A stored value that holds
// a type which its reader has not registered, or whose fields differ there, is a miss.
func Register[T any]() { values.Register(reflect.TypeFor[T]()) }
