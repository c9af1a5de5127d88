package keycodec

import (
	"encoding"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// This file has keys as an operator reads and types them. Unlike their encoding, that may change.

// ownText is a key type with a text of its own.
type ownText interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func (c *Codec[K]) isString() bool { return len(c.fields) == 1 && c.fields[0].kind == reflect.String }

// string returns the address of the string that is the whole of key.
func (c *Codec[K]) string(key *K) *string {
	return (*string)(unsafe.Add(unsafe.Pointer(key), c.fields[0].offset))
}

// Text returns key for people. It takes the type's own text only if that leads back to key,
// which it may not if the methods are those of an embedded field.
func (c *Codec[K]) Text(key K) string {
	if c.isString() {
		return *c.string(&key)
	}
	if text, ok := marshal(key); ok {
		if back, ok := c.parse(text); ok && back == key {
			return text
		}
	}
	text, _ := c.Encode(key)
	return text
}

// Parse is the inverse of Text. Its error tells the form of a key.
func (c *Codec[K]) Parse(text string) (K, error) {
	key, ok := c.parse(text)
	if !ok {
		return key, fmt.Errorf("%q is not a key; a key is %s", text, c.Form())
	}
	return key, nil
}

func (c *Codec[K]) parse(text string) (key K, ok bool) {
	if c.isString() {
		*c.string(&key) = text
		return key, true
	}
	if key, ok = c.Decode(strings.ReplaceAll(text, " ", "%20")); ok {
		return key, true
	}
	return unmarshal[K](text)
}

// marshal and unmarshal run the key type's own methods. One that panics has failed.
func marshal[K any](key K) (string, bool) {
	defer func() { _ = recover() }()
	own, has := any(&key).(ownText)
	if !has {
		return "", false
	}
	text, err := own.MarshalText()
	return string(text), err == nil
}

func unmarshal[K any](text string) (key K, _ bool) {
	defer func() { _ = recover() }()
	own, has := any(&key).(ownText)
	parsed := has && own.UnmarshalText([]byte(text)) == nil
	return key, parsed
}

// Form describes the text of a key. A key type may do so itself, with a method KeyForm.
func (c *Codec[K]) Form() string {
	var key K
	if own, ok := any(&key).(interface{ KeyForm() string }); ok {
		return own.KeyForm()
	}
	if text, ok := marshal(key); ok && !c.isString() && len(c.fields) == 1 {
		return fmt.Sprintf("the text of a %T, such as %s", key, text)
	}
	switch len(c.fields) {
	case 0:
		return "the empty text"
	case 1:
		return c.fields[0].form()
	}
	var names, forms []string
	escapes := ""
	for _, f := range c.fields {
		names, forms = append(names, f.name), append(forms, f.name+" is "+f.form())
		if f.kind == reflect.String {
			escapes = "; inside a text, write %3A for a colon, %25 for a percent sign, and %7B and %7D for braces"
		}
	}
	return strings.Join(names, ":") + ", where " + strings.Join(forms, ", ") + escapes
}

func (f field) form() string {
	switch f.kind {
	case reflect.String:
		return "any text"
	case reflect.Int:
		return fmt.Sprintf("an integer of %d bits", 8*f.size)
	case reflect.Uint:
		return fmt.Sprintf("an unsigned integer of %d bits", 8*f.size)
	case reflect.Bool:
		return "true or false"
	}
	return fmt.Sprintf("%d lower-case hex digits", 2*f.size)
}
