package keycodec

import (
	"net/url"
	"unicode/utf8"
)

// Escape returns s as one field of a key. These become %XX, in upper-case hex:
// '%', ':', the braces that pick a Redis Cluster slot, the space, ASCII control
// bytes, and bytes that are not UTF-8.
func Escape(s string) string { return escape(s, true) }

func escape(s string, colon bool) string {
	const digits = "0123456789ABCDEF"
	var text []byte
	done := 0 // s[:done] is in text
	for i := 0; i < len(s); i++ {
		b := s[i]
		if plain[b] || b == ':' && !colon {
			continue
		}
		if _, n := utf8.DecodeRuneInString(s[i:]); n > 1 {
			i += n - 1
			continue
		}
		text = append(append(text, s[done:i]...), '%', digits[b>>4], digits[b&15])
		done = i + 1
	}
	if done == 0 {
		return s
	}
	return string(text) + s[done:]
}

var plain = func() (set [256]bool) {
	for b := '!'; b <= '~'; b++ {
		set[b] = b != '%' && b != ':' && b != '{' && b != '}'
	}
	return set
}()

// unescape returns "" for a malformed escape.
func unescape(text string) string {
	s, _ := url.PathUnescape(text)
	return s
}
