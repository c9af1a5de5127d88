package layered

import "example.com/layercache/internal/coherence"

// readTags returns the texts of all tags that an entry has if it is tagged with texts.
func readTags(texts []string) []string { return texts }

// writtenTags returns the tags that InvalidateTags invalidates for texts.
func writtenTags(texts []string) []coherence.Tag { return coherence.UserTags(texts) }
