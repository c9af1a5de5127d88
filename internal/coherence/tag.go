package coherence

import "github.com/cespare/xxhash/v2"

// A Tag is the hash of something that entries can depend on. Its first two bits
// give its [Kind]. Things that share a hash only invalidate too much.
type Tag uint64

// A Kind says what a tag stands for.
type Kind uint8

// The kinds of tag.
const (
	UserTag   Kind = iota // a text that the user chose
	ClearTag              // all of one cache; its entries have this tag without saying so
	KeyTag                // one key of a cache
	AnyKeyTag             // every key of a cache
)

// After its kind, a KeyTag or an AnyKeyTag has its cache's space, and then the key's hash.
const (
	kindShift  = 62
	spaceShift = 42
	spaceMask  = 1<<(kindShift-spaceShift) - 1
)

// Kind returns t's kind.
func (t Tag) Kind() Kind { return Kind(t >> kindShift) }

// Space returns the number under which the stamps of one cache's keys are kept
// together, or 0 if t is not about keys.
func (t Tag) Space() uint32 {
	if t.Kind() < KeyTag {
		return 0
	}
	return uint32(t>>spaceShift) & spaceMask
}

// AnyKey returns the AnyKeyTag of t's space.
func (t Tag) AnyKey() Tag { return Tag(AnyKeyTag)<<kindShift | Tag(t.Space())<<spaceShift }

// UserTags returns the tags with these texts.
func UserTags(texts []string) []Tag {
	tags := make([]Tag, len(texts))
	for i, text := range texts {
		tags[i] = hashed(UserTag, text)
	}
	return tags
}

// ClearOf returns the tag that clears the cache with this name.
func ClearOf(cache string) Tag { return hashed(ClearTag, cache) }

// AnyKeyOf returns the tag that a write to any key of the cache invalidates.
func AnyKeyOf(cache string) Tag {
	space := 1 + xxhash.Sum64String(cache)%spaceMask
	return Tag(AnyKeyTag)<<kindShift | Tag(space)<<spaceShift
}

// Key returns the tag of one key in t's space.
func (t Tag) Key(id string) Tag {
	return Tag(KeyTag)<<kindShift | Tag(t.Space())<<spaceShift | Tag(xxhash.Sum64String(id)%(1<<spaceShift))
}

func hashed(kind Kind, text string) Tag {
	return Tag(kind)<<kindShift | Tag(xxhash.Sum64String(text)%(1<<kindShift))
}
