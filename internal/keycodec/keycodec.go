// Package keycodec turns cache keys into text, so that two keys never meet and
// plain ones stay readable in redis-cli.
//
// A key is flattened into its fields, which are joined by ':'. Integers are
// decimal, bools are true or false, byte arrays are lower-case hex and strings
// are escaped; a string that is the whole key keeps its colons. The text names
// entries in Redis, so the format is permanent.
package keycodec

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

// maxBytes bounds a key's own bytes, before escaping.
const maxBytes = 4 << 10

// Codec encodes keys of one type. It is safe for concurrent use.
type Codec[K comparable] struct {
	fields []field
	fixed  int // bytes in the fields that are not strings
	shape  string
}

// A field is a string, integer, bool or byte array at an offset within the key.
// Offsets reach unexported fields and keep the key off the heap; reflect does neither.
type field struct {
	kind   reflect.Kind // String, Int, Uint, Bool or Array
	name   string       // its path within the key
	offset uintptr
	size   int
}

// New returns the codec for K, or an error naming the part of K that cannot be in a key.
func New[K comparable]() (*Codec[K], error) {
	c, t := new(Codec[K]), reflect.TypeFor[K]()
	var err error
	if c.shape, err = c.add(t, 0, "K"); err != nil {
		return nil, fmt.Errorf("key type %s: %w", t, err)
	}
	return c, nil
}

// add appends the fields of a t at offset and returns its shape.
func (c *Codec[K]) add(t reflect.Type, offset uintptr, path string) (shape string, err error) {
	if remedy, ok := remedies[t.PkgPath()+"."+t.Name()]; ok {
		return "", fmt.Errorf("%s is a %s, which holds a pointer: use %s", path, t, remedy)
	}
	f := field{kind: t.Kind(), name: strings.TrimPrefix(path, "K."), offset: offset, size: int(t.Size())}
	switch zero := reflect.Zero(t); {
	case f.kind == reflect.String, f.kind == reflect.Bool:
		shape = f.kind.String()
	case zero.CanInt():
		f.kind, shape = reflect.Int, "int"
	case zero.CanUint():
		f.kind, shape = reflect.Uint, "uint"
	case f.kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		shape = fmt.Sprintf("[%d]byte", t.Len())
	case f.kind == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			shape, err = c.add(t.Elem(), offset+uintptr(i)*t.Elem().Size(), path+"[]")
		}
		return fmt.Sprintf("[%d]%s", t.Len(), shape), err
	case f.kind == reflect.Struct:
		return c.addStruct(t, offset, path)
	default:
		return "", fmt.Errorf("%s has type %s: use strings, integers, bools, or arrays and structs of them", path, t)
	}
	c.fields = append(c.fields, f)
	if f.kind != reflect.String {
		c.fixed += f.size
	}
	if c.fixed > maxBytes {
		return "", fmt.Errorf("%s takes every key over the limit of %d bytes", path, maxBytes)
	}
	return shape, nil
}

var remedies = map[string]string{
	"time.Time":      "its Unix or UnixNano",
	"net/netip.Addr": "its String",
}

func (c *Codec[K]) addStruct(t reflect.Type, offset uintptr, path string) (string, error) {
	var shapes []string
	for f := range t.Fields() {
		if f.Name == "_" { // == ignores these too
			continue
		}
		shape, err := c.add(f.Type, offset+f.Offset, path+"."+f.Name)
		if err != nil {
			return "", err
		}
		shapes = append(shapes, f.Name+" "+shape)
	}
	return "{" + strings.Join(shapes, ";") + "}", nil
}

// Shape describes the names, order and kinds of K's fields, but not the width of integers.
func (c *Codec[K]) Shape() string { return c.shape }

// Size returns the heap bytes behind key, which are those of its strings.
func (c *Codec[K]) Size(key K) int64 {
	var n int64
	for _, f := range c.fields {
		if f.kind == reflect.String {
			n += int64(len(*(*string)(unsafe.Add(unsafe.Pointer(&key), f.offset))))
		}
	}
	return n
}

// Encode returns the text of key, which is empty for "" and for struct{}.
// It fails only for a key over 4 KiB.
func (c *Codec[K]) Encode(key K) (string, error) {
	if n := c.Size(key) + int64(c.fixed); n > maxBytes {
		return "", fmt.Errorf("key of %d bytes is over the limit of %d", n, maxBytes)
	}
	base := unsafe.Pointer(&key)
	if len(c.fields) == 1 {
		switch f := c.fields[0]; f.kind {
		case reflect.String:
			return escape(*(*string)(unsafe.Add(base, f.offset)), false), nil
		case reflect.Int:
			return strconv.FormatInt(f.int(base), 10), nil
		}
	}
	text := make([]byte, 0, 128)
	for i, f := range c.fields {
		if i > 0 {
			text = append(text, ':')
		}
		text = f.append(text, base)
	}
	return string(text), nil
}

// Decode is the inverse of Encode. It refuses any text that Encode does not produce.
func (c *Codec[K]) Decode(text string) (K, bool) {
	var key, zero K
	rest := text
	for i, f := range c.fields {
		part := rest
		if i < len(c.fields)-1 {
			part, rest, _ = strings.Cut(rest, ":")
		}
		f.parse(part, unsafe.Pointer(&key))
	}
	if again, err := c.Encode(key); err != nil || again != text {
		return zero, false
	}
	return key, true
}

func (f field) append(text []byte, key unsafe.Pointer) []byte {
	switch p := unsafe.Add(key, f.offset); f.kind {
	case reflect.String:
		return append(text, Escape(*(*string)(p))...)
	case reflect.Int:
		return strconv.AppendInt(text, f.int(key), 10)
	case reflect.Uint:
		return strconv.AppendUint(text, uint64(f.int(key))&(^uint64(0)>>(64-8*f.size)), 10)
	case reflect.Bool:
		return strconv.AppendBool(text, *(*bool)(p))
	default:
		return hex.AppendEncode(text, unsafe.Slice((*byte)(p), f.size))
	}
}

// parse ignores errors: bad text gives some key whose own text differs, which Decode detects.
func (f field) parse(text string, key unsafe.Pointer) {
	switch p := unsafe.Add(key, f.offset); f.kind {
	case reflect.String:
		*(*string)(p) = unescape(text)
	case reflect.Int:
		n, _ := strconv.ParseInt(text, 10, 64)
		f.setInt(key, n)
	case reflect.Uint:
		n, _ := strconv.ParseUint(text, 10, 64)
		f.setInt(key, int64(n))
	case reflect.Bool:
		*(*bool)(p) = text == "true"
	default:
		b, _ := hex.DecodeString(text)
		copy(unsafe.Slice((*byte)(p), f.size), b)
	}
}

func (f field) int(key unsafe.Pointer) int64 {
	switch p := unsafe.Add(key, f.offset); f.size {
	case 1:
		return int64(*(*int8)(p))
	case 2:
		return int64(*(*int16)(p))
	case 4:
		return int64(*(*int32)(p))
	default:
		return *(*int64)(p)
	}
}

func (f field) setInt(key unsafe.Pointer, n int64) {
	switch p := unsafe.Add(key, f.offset); f.size {
	case 1:
		*(*int8)(p) = int8(n)
	case 2:
		*(*int16)(p) = int16(n)
	case 4:
		*(*int32)(p) = int32(n)
	default:
		*(*int64)(p) = n
	}
}
