package values

import (
	"encoding/json"
	"math"
	"testing"
	"time"
)

func changedByJSON[V any](t *testing.T, v V, where string) {
	t.Helper()
	inexactButEqual(t, storedBy(JSON[V]()), v, where, "use the default codec")
	inexactButEqual(t, storedBy[V](wrapped[V]{JSON[V]()}), v, where)
}

func TestJSONIsChecked(t *testing.T) {
	type row struct {
		Account *account
		Hash    string `json:"-"`
		Tags    []int  `json:",omitempty"`
		At      time.Time
		Extra   map[string]any
		Raw     *json.RawMessage
		Text    string
		Floats  []float64
		Enum    *enum
	}
	exactInBoth(t, row{}, row{Account: &account{Name: "a"}, Extra: map[string]any{"a": []any{1.5, "b", nil}}})
	changedByJSON(t, row{Account: &account{Hash: "s3cret"}}, "V.Account.Hash is changed")
	changedByJSON(t, row{Hash: "s3cret"}, "V.Hash is changed")
	changedByJSON(t, row{Tags: []int{}}, "V.Tags is changed")
	changedByJSON(t, row{At: anyInstant.In(berlin)}, "V.At is changed")
	changedByJSON(t, row{Extra: map[string]any{"s3cret": int64(1<<53 + 1)}}, "V.Extra[] is changed")
	changedByJSON(t, row{Raw: new(json.RawMessage("[ ]"))}, "V.Raw is changed")
	changedByJSON(t, row{Text: "s3cret\xff"}, "V.Text is changed")
	changedByJSON(t, row{Floats: []float64{1, math.Inf(1)}}, "V.Floats[] cannot be written")
	changedByJSON(t, row{At: anyInstant.AddDate(9000, 0, 0)}, "V.At cannot be written")
	changedByJSON(t, row{Enum: new(enum)}, "V.Enum cannot be written")

	ring := &tree{}
	ring.Parent = ring
	changedByJSON(t, ring, "V.Parent")
}

func TestJSONKeepsTheTimesOfOrdinaryServers(t *testing.T) {
	for _, at := range []time.Time{time.Now(), time.Now().In(time.FixedZone("", 0)), time.Now().In(time.FixedZone("", 5*3600+17*60))} {
		copies := tiers(t, storedBy(JSON[time.Time]()), at)
		for _, got := range copies {
			if !got.Equal(at) || got != copies[0] { // the tiers must agree on the zone too
				t.Errorf("got %v, want %v", got, at)
			}
		}
	}
}
