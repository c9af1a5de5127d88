package hashslot_test

import (
	"testing"

	"example.com/layercache/internal/hashslot"
	"example.com/layercache/internal/redistest"
)

func TestAgreesWithRedis(t *testing.T) {
	server := redistest.StartReal(t, "--cluster-enabled", "yes")
	for _, key := range []string{"", "123456789", "lc:shop:42", "lc:{lc}:log", "{}a", "a{}{b}", "a{{b}}c", "a{b}{c}", "a{b", "\xff\x00é"} {
		if got, want := hashslot.Of(key), server.Do("CLUSTER", "KEYSLOT", key); int64(got) != want {
			t.Errorf("Of(%q) = %d, want %d", key, got, want)
		}
	}
}

func TestEverySlotHasAKey(t *testing.T) {
	for slot := range hashslot.Count {
		if key := hashslot.Key(slot); key == "" || hashslot.Of(key) != slot {
			t.Fatalf("Key(%d) = %q", slot, key)
		}
	}
}
