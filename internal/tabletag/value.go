package tabletag

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxIdentifier is how many bytes of a name count. PostgreSQL cuts names to the
	// whole characters in 63 bytes, which are at least these.
	maxIdentifier = 60

	// maxToken is the length past which a text is hashed.
	maxToken = 64

	// maxIndirections bounds a chain of pointers and Valuers, which may be a cycle.
	maxIndirections = 8
)

// A Value is a column's value as tags hold it. Readers do not know the column's type, so all
// spellings that some type holds equal have one token. Values that share a token without being
// equal only invalidate too much. The zero Value is NULL.
type Value struct {
	token string

	// loose is set for text beyond printable ASCII. A collation may hold it equal to
	// text with another token, as MariaDB's default does "é" and "e".
	loose bool
}

func (v Value) isLoose() bool { return v.loose }

func (v Value) marked() string {
	if v.loose {
		return looseMark + v.token
	}
	return v.token
}

// valueOf returns the Value that a driver would send for x, unless that is in doubt.
func valueOf(x any) (Value, bool) {
	for range maxIndirections {
		v := reflect.ValueOf(x)
		if x == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return Value{}, true
		}
		if valuer, ok := addressOf(v).(driver.Valuer); ok {
			var err error
			if x, err = valuer.Value(); err != nil {
				break
			}
			continue
		}
		if v.Kind() == reflect.Pointer {
			x = v.Elem().Interface()
			continue
		}
		text, ok := textOf(v)
		if !ok {
			break
		}
		// Given a type with a String method, pgx may send its result, and other drivers do not.
		value := Text(text)
		named, ok := addressOf(v).(fmt.Stringer)
		return value, !ok || Text(named.String()).token == value.token
	}
	return Value{}, false
}

// addressOf returns v with all of its type's methods, those with a pointer receiver too.
func addressOf(v reflect.Value) any {
	if v.Type().PkgPath() == "" {
		return v.Interface()
	}
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	return p.Interface()
}

func textOf(v reflect.Value) (string, bool) {
	switch kind := v.Kind(); {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), true
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), true
	case kind == reflect.Bool:
		return strconv.FormatBool(v.Bool()), true
	case kind == reflect.String:
		return v.String(), true
	case (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem().Kind() == reflect.Uint8:
		b := make([]byte, v.Len())
		for i := range b {
			b[i] = byte(v.Index(i).Uint())
		}
		return string(b), true
	}
	return "", false
}

var (
	// The number's exponent is short, so that writing it out is cheap.
	numberSyntax = regexp.MustCompile(`^[+-]?([\d_.]+(e[+-]?\d\d?)?|0[xob][\da-f_]+)$`)
	uuidMarks    = strings.NewReplacer("urn:uuid:", "", "-", "", "{", "", "}", "")
)

// Text returns the Value of a string, of bytes, or of the database's text for a value.
// Case and surrounding space do not count, since they do not in citext or char(n).
func Text(s string) Value {
	if !utf8.ValidString(s) {
		return Value{token: escape(s)}
	}
	s = strings.ToLower(strings.TrimSpace(s))
	if raw, ok := binary(s); ok {
		return Value{token: Text(raw).token}
	}
	switch s {
	case "t", "true", "y", "yes", "on":
		return Value{token: "1"}
	case "f", "false", "n", "no", "off":
		return Value{token: "0"}
	}
	if n, ok := respelled(s); ok {
		return Text(n)
	}
	return Value{escape(s), strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })}
}

// binary returns the bytes that s spells, if it is a UUID or PostgreSQL's text for a bytea.
func binary(s string) (string, bool) {
	digits, isBytea := strings.CutPrefix(s, `\x`)
	if !isBytea {
		if len(s) < 32 {
			return "", false
		}
		if digits = uuidMarks.Replace(s); len(digits) != 32 {
			return "", false
		}
	}
	raw, err := hex.DecodeString(digits)
	return string(raw), err == nil
}

// respelled returns the usual spelling of a number that s spells in another way, such as "042" or "42.0".
func respelled(s string) (string, bool) {
	const maxLength = 1100 // PostgreSQL's numeric(p, s) has up to 1,000 digits
	if s == "" || s[0] > '9' || len(s) > maxLength {
		return "", false
	}
	if usual := s[0] != '0' && strings.Trim(s, "0123456789") == ""; usual || !numberSyntax.MatchString(s) {
		return "", false
	}
	n, ok := new(big.Rat).SetString(s)
	if !ok {
		return "", false
	}
	usual := n.RatString()
	return usual, usual != s
}

// identifier returns the token of a table's or column's name, without qualifier, quotes or case.
func identifier(name string) string {
	name = name[strings.LastIndexByte(name, '.')+1:]
	name = strings.Map(func(r rune) rune {
		if strings.ContainsRune("\"`[] \t\n", r) {
			return -1
		}
		return r
	}, name)
	return escape(strings.ToLower(name[:min(len(name), maxIdentifier)]))
}

// escape returns a short text for s that holds none of a tag's or a header's separators.
func escape(s string) string {
	if len(s) > maxToken {
		h := fnv.New64a()
		h.Write([]byte(s))
		return hex.EncodeToString(h.Sum(nil))
	}
	plain := func(r rune) bool {
		return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || strings.ContainsRune("_-.@", r)
	}
	if strings.TrimFunc(s, plain) == "" {
		return s
	}
	return hex.EncodeToString([]byte(s))
}
