// Package protocodec stores protobuf messages in a layered cache, in their wire format.
// Oneofs, extensions, unknown fields and the opaque API all come back.
package protocodec

import (
	"errors"

	"example.com/layercache/layered"
	"google.golang.org/protobuf/proto"
)

// New returns a codec for a generated message type, such as *pb.User.
func New[M proto.Message]() layered.Codec[M] { return codec[M]{} }

type codec[M proto.Message] struct{}

// A nil message and an empty one have the same wire format, so a first byte tells them apart.
const (
	nilMessage = iota
	someMessage
)

var errMalformed = errors.New("protocodec: malformed value")

func (codec[M]) Marshal(m M) ([]byte, error) {
	if !m.ProtoReflect().IsValid() {
		return []byte{nilMessage}, nil
	}
	// A message that lacks a required field is cached as it is.
	return proto.MarshalOptions{AllowPartial: true}.MarshalAppend([]byte{someMessage}, m)
}

func (codec[M]) Unmarshal(data []byte) (none M, _ error) {
	switch {
	case len(data) == 1 && data[0] == nilMessage:
		return none, nil
	case len(data) == 0 || data[0] != someMessage:
		return none, errMalformed
	}
	m := none.ProtoReflect().New().Interface().(M)
	if err := (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(data[1:], m); err != nil {
		return none, err
	}
	return m, nil
}
