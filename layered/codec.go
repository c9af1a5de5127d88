package layered

import "example.com/layercache/internal/values"

// A Codec turns values into stored bytes and back. It must be safe for
// concurrent use. The cache only reads what Marshal returns, and gives Unmarshal
// bytes that it may keep. Bytes that fail to decode are a miss.
type Codec[V any] interface {
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON returns a codec that stores values as JSON.
func JSON[V any]() Codec[V] { return values.JSON[V]() }
