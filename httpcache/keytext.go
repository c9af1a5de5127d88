package httpcache

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/url"
	"strings"
	"sync"
)

// This file has keys as operators and traces see them, through the methods that package
// layered looks for. A key's scope, variant and query values may be credentials, so its text
// leaves them out. To lead back to the key all the same, the text ends with them, sealed.

const (
	// shownBytes is the longest query value that is shown, as in page=2 or lang=en. It is too short to be a secret.
	shownBytes = 3

	sealMark = " #"
)

var errNoKey = errors.New("not the text of a key")

// KeyForm describes the text of a key.
func (key) KeyForm() string {
	return "a URL as this server receives it, such as http://example.com/products/4?lang=en, " +
		"or a whole key that ends in #… as this very instance has shown it"
}

// PurgeTags returns what an operator's delete invalidates: as for a write, every response for the path.
func (k key) PurgeTags() []string { return writtenTags(k.url()) }

// MarshalText returns the key's URL, and if that is not the whole key, the rest under seal.
func (k key) MarshalText() ([]byte, error) {
	text := k.origin() + k.host + k.path + maskQuery(k.query)
	if plain, err := parseURL(text); err == nil && plain == k {
		return []byte(text), nil
	}
	if k.scope != "" {
		text += " scoped"
	}
	if k.variant != "" {
		text += " variant"
	}
	hidden := binary.AppendUvarint(binary.AppendUvarint(appendBool(nil, k.tls), uint64(len(k.host))), uint64(len(k.path)))
	for _, part := range k.hidden() {
		hidden = appendString(hidden, *part)
	}
	return base64.RawURLEncoding.AppendEncode([]byte(text+sealMark), processSeal().close(hidden, text)), nil
}

// UnmarshalText takes what MarshalText gave in this process, or a URL.
func (k *key) UnmarshalText(b []byte) (err error) {
	text := strings.TrimSpace(string(b))
	mark := strings.LastIndex(text, sealMark)
	if mark < 0 {
		*k, err = parseURL(text)
		return err
	}
	text, sealed := text[:mark], text[mark+len(sealMark):]
	box, err := base64.RawURLEncoding.DecodeString(sealed)
	hidden, ok := processSeal().open(box, text)
	if err != nil || !ok {
		return errNoKey
	}
	// The seal vouches for the text too, so the lengths fit it.
	in := decoder{rest: hidden}
	k.tls = in.number() != 0
	text, host, path := text[len(k.origin()):], in.number(), in.number()
	k.host, k.path = text[:host], text[host:host+path]
	for _, part := range k.hidden() {
		*part = in.string()
	}
	return nil
}

func (k *key) hidden() [5]*string {
	return [...]*string{&k.scheme, &k.query, &k.target, &k.scope, &k.variant}
}

func (k *key) origin() string {
	if k.tls {
		return "https://"
	}
	return "http://"
}

// parseURL returns the key of a request for an absolute URL, with no scope or variant.
func parseURL(text string) (key, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Contains(text, "…") {
		return key{}, errNoKey
	}
	path, _, _ := strings.Cut(u.RequestURI(), "?")
	return key{tls: u.Scheme == "https", host: u.Host, path: path, query: u.RawQuery}, nil
}

// maskQuery returns a query with its question mark, and without its longer values.
func maskQuery(query string) string {
	if query == "" {
		return ""
	}
	parameters := strings.Split(query, "&")
	for i, p := range parameters {
		// A parameter with no name is all value, and so is a token that ends in Base64's padding.
		start := strings.IndexByte(strings.TrimRight(p, "="), '=') + 1
		if len(p)-start > shownBytes {
			parameters[i] = p[:start] + "…"
		}
	}
	return "?" + strings.Join(parameters, "&")
}

// A seal encrypts with secrets that never leave the process. A key must have one text, so
// there is no random nonce: a MAC of the input is both the IV and the proof, as in SIV mode.
type seal struct {
	block  cipher.Block
	macKey []byte
}

var processSeal = sync.OnceValue(func() seal {
	secrets := make([]byte, 64)
	rand.Read(secrets)
	block, _ := aes.NewCipher(secrets[:32]) // it fails only for a key of another size
	return seal{block, secrets[32:]}
})

// close encrypts hidden, and binds it to text.
func (s seal) close(hidden []byte, text string) []byte {
	iv := s.sum(hidden, text)
	return append(iv, s.crypt(iv, hidden)...)
}

func (s seal) open(box []byte, text string) (hidden []byte, ok bool) {
	if len(box) < aes.BlockSize {
		return nil, false
	}
	iv := box[:aes.BlockSize]
	hidden = s.crypt(iv, box[aes.BlockSize:])
	return hidden, hmac.Equal(iv, s.sum(hidden, text))
}

func (s seal) sum(hidden []byte, text string) []byte {
	mac := hmac.New(sha256.New, s.macKey)
	mac.Write(append(appendString(nil, text), hidden...))
	return mac.Sum(nil)[:aes.BlockSize]
}

func (s seal) crypt(iv, in []byte) []byte {
	out := make([]byte, len(in))
	cipher.NewCTR(s.block, iv).XORKeyStream(out, in)
	return out
}
