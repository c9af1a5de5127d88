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

// Text returns key for people.
func (c *Codec[K]) Text(key K) string {
	if c.isString() {
		return *c.string(&key)
	}
	if own, ok := any(&key).(ownText); ok {
		if text, err := own.MarshalText(); err == nil {
			return string(text)
		}
	}
	text, _ := c.Encode(key)
	return text
}

// Parse is the inverse of Text. Its error tells the form of a key.
func (c *Codec[K]) Parse(text string) (key K, _ error) {
	if c.isString() {
		*c.string(&key) = text
		return key, nil
	}
	if own, ok := any(&key).(ownText); ok && own.UnmarshalText([]byte(text)) == nil {
		return key, nil
	}
	key, ok := c.Decode(strings.ReplaceAll(text, " ", "%20"))
	if !ok {
		return key, fmt.Errorf("%q is not a key; a key is %s", text, c.Form())
	}
	return key, nil
}

// Form describes the text of a key. A key type may do so itself, with a method KeyForm.
func (c *Codec[K]) Form() string {
	var key K
	if own, ok := any(&key).(interface{ KeyForm() string }); ok {
		return own.KeyForm()
	}
	if _, ok := any(&key).(ownText); ok && !c.isString() {
		return fmt.Sprintf("the text of a %T, such as %s", key, c.Text(key))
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
