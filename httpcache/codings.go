package httpcache

import (
	"cmp"
	"net/textproto"
	"slices"
	"strings"
)

const acceptEncoding = "Accept-Encoding"

// A preference is one member of Accept-Encoding, with the differences of spelling removed.
type preference struct {
	coding string
	weight string // "" for the default of 1
}

func parsePreference(member string) preference {
	coding, weight, _ := strings.Cut(strings.ToLower(member), ";")
	p := preference{textproto.TrimString(coding), textproto.TrimString(weight)}
	if p.coding == "x-gzip" {
		p.coding = "gzip"
	}
	if strings.Contains(p.weight, ".") {
		p.weight = strings.TrimSuffix(strings.TrimRight(p.weight, "0"), ".")
	}
	if p.weight == "q=1" {
		p.weight = ""
	}
	return p
}

// accepts reports whether Accept-Encoding names a coding, and plainly allows it.
func accepts(lines []string, coding string) (allowed bool) {
	for member := range members(lines) {
		if p := parsePreference(member); p.coding == coding {
			if allowed = p.weight == "" || strings.HasPrefix(p.weight, "q=0."); !allowed {
				break
			}
		}
	}
	return allowed
}

// browserOrder is the order in which browsers list codings. The normal form follows
// it, so that their variants keep the keys that version 1 gave them.
var browserOrder = []string{"gzip", "deflate", "br", "zstd"}

// normalCodings returns one spelling for all values of Accept-Encoding that mean the same.
func normalCodings(lines []string) []string {
	if len(lines) == 0 {
		return nil
	}
	texts := make([]string, 0, 8)
	for member := range members(lines) {
		p := parsePreference(member)
		if p.weight != "" {
			p.coding += ";" + p.weight
		}
		texts = append(texts, p.coding)
	}
	slices.SortFunc(texts, func(a, b string) int {
		return cmp.Or(slices.Index(browserOrder, a)-slices.Index(browserOrder, b), strings.Compare(a, b))
	})
	normal := cmp.Or(strings.Join(slices.Compact(texts), ", "), "identity")
	if len(lines) == 1 && lines[0] == normal {
		return lines
	}
	return []string{normal}
}
