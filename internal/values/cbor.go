package values

import (
	"bytes"
	"io"
	"math"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// CBOR returns the default codec.
func CBOR[V any]() Codec[V] {
	s := newSchema(reflect.TypeFor[V](), false)
	options := cbor.DecOptions{
		// Whatever was stored must decode.
		MaxNestedLevels:  math.MaxUint16,
		MaxArrayElements: math.MaxInt32,
		MaxMapPairs:      math.MaxInt32,
		UTF8:             cbor.UTF8DecodeInvalid,

		// What an interface may hold; cloneAny knows the same types.
		DefaultMapType:       reflect.TypeFor[map[string]any](),
		IntDec:               cbor.IntDecConvertSignedOrBigInt,
		BigIntDec:            cbor.BigIntDecodePointer,
		UnrecognizedTagToAny: cbor.UnrecognizedTagContentToAny,

		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}
	if !s.used[byBinary] {
		options.BinaryUnmarshaler = cbor.BinaryUnmarshalerNone
	}
	if s.used[byText] {
		options.TextUnmarshaler = cbor.TextUnmarshalerTextString
	}
	if s.used[byJSON] {
		options.JSONUnmarshalerTranscoder = jsonInBytes{}
	}
	decoder, err := options.DecMode()
	if err != nil {
		s.err = err
	}
	return &cborCodec[V]{s, decoder}
}

type cborCodec[V any] struct {
	*schema
	decoder cbor.DecMode
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// maxPooled keeps one huge value from pinning a huge buffer.
const maxPooled = 1 << 20

func (c *cborCodec[V]) Marshal(v V) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	e := encoders.Get().(*encoder)
	e.buf = e.buf[:0]
	if err := e.value(c.root, reflect.ValueOf(&v).Elem(), trail{}); err != nil {
		return nil, err
	}
	data := bytes.Clone(e.buf)
	if cap(e.buf) <= maxPooled {
		encoders.Put(e)
	}
	return data, nil
}

func (c *cborCodec[V]) Unmarshal(data []byte) (V, error) {
	return unmarshal[V](c.schema, c.decoder, data)
}

func unmarshal[V any](s *schema, decoder interface{ Unmarshal([]byte, any) error }, data []byte) (V, error) {
	var v, zero V
	if s.err != nil {
		return zero, s.err
	}
	if len(s.used) > 0 {
		data = bytes.Clone(data) // a type's own method may keep what it is given
	}
	if err := decoder.Unmarshal(data, &v); err != nil {
		return zero, err
	}
	return v, nil
}

// jsonInBytes hands UnmarshalJSON the very bytes that MarshalJSON returned.
type jsonInBytes struct{}

func (jsonInBytes) Transcode(w io.Writer, r io.Reader) error {
	var text []byte
	if err := cbor.NewDecoder(r).Decode(&text); err != nil {
		return err
	}
	_, err := w.Write(text)
	return err
}
