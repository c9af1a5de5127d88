package live

import (
	"net/http"
	"testing"
)

func TestTrafficWritesOnlyItsOwnShop(t *testing.T) {
	v, writes := newVisitor(1, 5001), 0
	for range 20_000 {
		if method, path, _ := v.next(); method != http.MethodGet {
			if writes++; path != "/api/shops/5001" {
				t.Fatalf("%s %s could undo a user's change", method, path)
			}
		}
	}
	if writes == 0 {
		t.Error("the traffic has no writes")
	}
}
