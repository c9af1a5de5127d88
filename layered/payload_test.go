package layered

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"example.com/layercache/internal/coherence"
)

func FuzzPayload(f *testing.F) {
	f.Add(append(header{windowed: true, ttl: time.Hour, took: time.Second, tags: coherence.UserTags([]string{"a", "b"})}.encode(), "value"...))
	f.Add(header{absent: true}.encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		h, data, err := decodePayload(payload)
		if err != nil {
			return
		}
		again, dataAgain, err := decodePayload(append(h.encode(), data...))
		if err != nil || !reflect.DeepEqual(h, again) || !bytes.Equal(data, dataAgain) {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}
