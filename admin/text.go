package admin

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A text is a name, key or tag in a form that survives HTML, JSON and copying by
// hand. Most are written as they are. One that is empty, begins with a quote, begins
// or ends with a space, or has anything unprintable is written as a Go string literal.
type text string

func toText(s string) text {
	plain := s != "" && s[0] != '"' && s == strings.TrimSpace(s) && utf8.ValidString(s) &&
		!strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
	if plain {
		return text(s)
	}
	return text(strconv.Quote(s))
}

// field returns what the text in a required field of a form stands for.
func field(form url.Values, name string) (string, error) {
	if len(form[name]) != 1 {
		return "", refuse(http.StatusBadRequest, "give the field %q once, in the query or a URL-encoded form", name)
	}
	s := form.Get(name)
	if !strings.HasPrefix(s, `"`) {
		return s, nil
	}
	s, err := strconv.Unquote(s)
	if err != nil {
		return "", refuse(http.StatusBadRequest, `a %s that begins with a quote must be a Go string literal, such as "a\xff"`, name)
	}
	return s, nil
}
