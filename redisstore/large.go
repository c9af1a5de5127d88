package redisstore

import (
	"cmp"
	"strings"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/tier"
)

// largeCallBytes is about how much one call reads of large values.
const largeCallBytes = 2 << 20

// readLarge fetches the values of which lua/acquire.lua gave only the head. They
// travel apart from other calls, and on at most half of the senders.
func (c *cache) readLarge(acquired []op, deadline clock.Instant, cancel <-chan struct{}) (failure error) {
	var reads []*call
	bytes := int64(largeCallBytes)
	for _, o := range acquired {
		offset := field[int64](o.reply, 4)
		if offset == 0 || o.claim.Status == tier.Unavailable {
			continue
		}
		if bytes >= largeCallBytes {
			reads, bytes = append(reads, newCall()), 0
		}
		head, read := field[string](o.reply, 3), reads[len(reads)-1]
		size := partSize(head)
		read.ops = append(read.ops, op{key: o.key, request: []byte(head), span: [2]int64{offset, offset + size - 1}, claim: o.claim, now: o.now})
		read.cancel, bytes = cancel, bytes+size
		if o.claim.Entry = (tier.Entry{}); o.claim.Status == tier.Hit {
			o.claim.Status = tier.Unavailable
		}
	}

	batcher, sent := c.store.batcher, 0
	for i, read := range reads {
		for failure == nil && sent < min(len(reads), i+senders/2) {
			if failure = batcher.submit(reads[sent]); failure == nil {
				sent++
			}
		}
		if i == sent {
			break
		}
		if err := batcher.await(read, deadline.Sub(clock.Now())); err != nil {
			failure = err
			continue
		}
		for _, o := range read.ops {
			failure = cmp.Or(failure, readRange(o))
		}
	}
	return failure
}

// readRange moves a large value into the op's claim.
func readRange(o op) error {
	if o.err != nil {
		return o.err
	}
	claim, status := o.claim, tier.Changed
	if part, _ := o.reply.(string); strings.HasPrefix(part, string(o.request)) {
		claim.Entry, status = decodeValue(part, o.now, claim.Lease.Asked), tier.Hit
	}
	if claim.Status == tier.Unavailable { // else the value is an expired one, beside another answer
		claim.Status = status
	}
	return nil
}
