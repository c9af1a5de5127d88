package httpcache

import (
	"encoding/hex"
	"reflect"
	"testing"
)

func FuzzCodec(f *testing.F) {
	want := &response{
		terms:   terms{1, 2, 3, 4, true, true, []string{"A"}},
		variant: digest{1}, tags: []string{"t", "u"}, status: 404,
		fields: []field{{"A", []string{"1", ""}, true}, {name: "B"}}, body: []byte("body"),
	}
	data, _ := codec{}.Marshal(want)
	if got, err := (codec{}).Unmarshal(data); err != nil || !reflect.DeepEqual(got, want) {
		f.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	const version1 = "01020304010101014102017401752001000000000000000000000000000000000000000000000000000000000000009403020141020131000101420000626f6479"
	if got := hex.EncodeToString(data); got != version1 {
		f.Fatalf("the stored format has changed: %s", got)
	}
	for n := range data {
		f.Add(data[:n])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		res, err := codec{}.Unmarshal(data)
		if err != nil {
			return
		}
		data, _ = codec{}.Marshal(res)
		if again, err := (codec{}).Unmarshal(data); err != nil || !reflect.DeepEqual(again, res) {
			t.Errorf("%+v became %+v, %v", res, again, err)
		}
	})
}
