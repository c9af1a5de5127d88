package tabletag

import (
	"strings"
	"testing"
)

// Stored entries and other releases hold these texts' hashes, so they must not change.
func TestPlainTagsStayAsTheyAre(t *testing.T) {
	for _, c := range []struct{ tag, read, written string }{
		{Row("t", "b c", 1), "everything t:all t:longer:1 t:row:1:622063", "any t:changed t:lists t:longer:2 t:loose t:row:1 t:row:1:622063 t:row:622063"},
		{Where("t", "c", "é"), "everything t:all t:column:c t:list:c:c3a9 t:lists t:loose", "any t:changed t:column:c"},
		{Table("t"), "everything t:changed", "any t:all t:changed"},
		{Unknown, "any", "any everything"},
	} {
		text := func(tags []string) string { return strings.ReplaceAll(strings.Join(tags, " "), "dbtag=", "") }
		if read, written := text(Read([]string{c.tag})), text(Written([]string{c.tag})); read != c.read || written != c.written {
			t.Errorf("%s is read as %q and written as %q", c.tag, read, written)
		}
	}
}

func TestOrdinaryTagsCostNoAllocation(t *testing.T) {
	tags := []string{"city:paris", "db:users"}
	if n := testing.AllocsPerRun(10, func() { tags = Written(Read(tags)) }); n != 0 || len(tags) != 2 {
		t.Errorf("%v allocations, and the tags are %q", n, tags)
	}
}

func FuzzShortFormsParse(f *testing.F) {
	for _, seed := range []string{"", "~", "a:b", "-0.50e-3", `\x5c783431`, "\xff", "0x_", strings.Repeat("0", 32), strings.Repeat("3", 32)} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		for _, tag := range []string{Row(name, value, 1), Where(name, name, value), Table(name)} {
			if _, ok := parse(tag); !ok || strings.ContainsFunc(tag, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' || r == '"' }) {
				t.Errorf("%q is no short form that fits a header", tag)
			}
		}
	})
}
