package layered

import (
	"example.com/layercache/internal/coherence"
	"example.com/layercache/internal/tabletag"
)

// readTags returns the texts of all tags that an entry has if it is tagged with texts.
// A tag from package dbtag stands for several; any other stands for itself.
func readTags(texts []string) []string { return tabletag.Read(texts) }

// writtenTags returns the tags that InvalidateTags invalidates for texts.
func writtenTags(texts []string) []coherence.Tag { return coherence.UserTags(tabletag.Written(texts)) }
