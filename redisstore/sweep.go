package redisstore

import (
	"slices"
	"time"

	"example.com/layercache/internal/clock"
	"example.com/layercache/internal/coherence"
)

const sweepEvery = time.Hour

// sweep has Redis free the stamps of caches that are no longer written; see lua/sweep.lua.
// It runs when a store starts, since deploys are what retires caches, and then hourly.
// Nothing waits for it, and what fails is left to the next one.
func (j *janitor) sweep() {
	s, now := j.store, clock.Now()
	if now < j.nextSweep {
		return
	}
	j.nextSweep = now.Add(sweepEvery)

	list := s.logOp(sweepScript, s.nonce())
	list.deadline = now.Add(s.timing.Write)
	list.handler = settleFunc(func(r *result) {
		idle, _ := r.reply.([]any)
		for fields := range slices.Chunk(idle, maxKeysPerCall) {
			o := s.logOp(sweepScript, s.nonce())
			for i := range fields {
				table := reader{rest: field[string](fields, i)}
				o.keys = append(o.keys, s.keyStamps(coherence.Tag(table.id())))
			}
			o.deadline, o.handler = r.received.Add(s.timing.Write), ignore
			s.log.submit(o)
		}
	})
	s.log.submit(list)
}
