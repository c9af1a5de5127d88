// Package swap changes the contents of a map that others hold on to.
package swap

import "maps"

// Contents gives m the contents of with, and returns a function that puts its own back.
func Contents[M ~map[K]V, K comparable, V any](m, with M) (restore func()) {
	own := maps.Clone(m)
	clear(m)
	maps.Copy(m, with)
	return func() { Contents(m, own) }
}
