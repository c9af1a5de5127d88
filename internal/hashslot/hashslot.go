// Package hashslot maps keys to the slots of a Redis Cluster, which go-redis does only privately.
package hashslot

import (
	"strconv"
	"strings"
	"sync"
)

// Count is how many slots a Cluster has.
const Count = 16384

// table is that of CRC-16/XMODEM.
var table = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ (crc>>15)*0x1021
		}
		table[i] = crc
	}
	return table
}()

// Of returns key's slot. If the key has text in braces, only the first such text counts.
func Of(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ table[byte(crc>>8)^key[i]]
	}
	return int(crc % Count)
}

// Key returns the least number whose slot is slot.
func Key(slot int) string { return keys()[slot] }

var keys = sync.OnceValue(func() *[Count]string {
	keys := new([Count]string)
	for n, found := 0, 0; found < Count; n++ {
		if key := strconv.Itoa(n); keys[Of(key)] == "" {
			keys[Of(key)] = key
			found++
		}
	}
	return keys
})
