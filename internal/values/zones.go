package values

import (
	"reflect"
	"strings"
	"sync"
	"time"
)

// A zoneKind says how a time's Location is found again.
type zoneKind byte

const (
	zoneUTC   zoneKind = iota
	zoneLocal          // time.Local, if the reader's agrees with the writer's
	zoneFixed          // time.FixedZone
	zoneNamed          // time.LoadLocation
	zoneNone           // a nil *time.Location
)

// A zone describes a Location at one instant.
type zone struct {
	kind         zoneKind
	name         string // in the zone database, or "" if it has none
	abbreviation string
	offset       int
}

// anyInstant is where a Location is looked at when no time comes with it.
var anyInstant = time.Date(2020, time.July, 1, 0, 0, 0, 0, time.UTC)

// zoneOf describes t's Location, which is not UTC.
func zoneOf(t time.Time) zone {
	z := zone{kind: zoneNamed, name: t.Location().String()}
	z.abbreviation, z.offset = t.Zone()
	switch {
	case t.Location() == time.Local:
		if z.kind = zoneLocal; z.name == "Local" {
			z.name = ""
		}
	case z.name == z.abbreviation && isFixed(t):
		z.kind, z.name = zoneFixed, ""
	}
	return z
}

func isFixed(t time.Time) bool {
	start, end := t.ZoneBounds()
	return start.IsZero() && end.IsZero()
}

// apply returns t in the Location that z describes, or false if this process has none like
// it. A hint that equals that Location becomes the one that is shared from then on.
func (z zone) apply(t time.Time, hint *time.Location) (time.Time, bool) {
	if z.kind == zoneLocal {
		if local := t.Local(); zoneOf(local) == z {
			return local, true
		}
	}
	if z.name != "" {
		if named := sharedLocation(zone{name: z.name}, hint); named != nil {
			if abbreviation, offset := t.In(named).Zone(); abbreviation == z.abbreviation && offset == z.offset {
				return t.In(named), true
			}
		}
	}
	if z.kind == zoneNamed {
		return t, false
	}
	return t.In(sharedLocation(zone{abbreviation: z.abbreviation, offset: z.offset}, hint)), true
}

// restorable returns t as decoding would, or false if its zone would not come back.
func restorable(t time.Time) (time.Time, bool) {
	if l := t.Location(); l == time.UTC || l == time.Local {
		return t.Round(0), true
	}
	if z := zoneOf(t); z.plausible() {
		if shared, ok := z.apply(t, t.Location()); ok && sameZone(t, shared) {
			return shared, true
		}
	}
	return t.Round(0), false
}

// sameZone reports whether two readings of one instant have interchangeable Locations.
func sameZone(a, b time.Time) bool {
	if a.Location() == b.Location() {
		return true
	}
	startA, endA := a.ZoneBounds()
	startB, endB := b.ZoneBounds()
	return zoneOf(a) == zoneOf(b) && startA.Equal(startB) && endA.Equal(endB)
}

// bothUniversal reports whether both times are in UTC, under whatever name.
func bothUniversal(a, b time.Time) bool {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	return offsetA == 0 && offsetB == 0 && isFixed(a) && isFixed(b)
}

// maxLocations bounds locations. The zone database has about 600 names.
const maxLocations = 2048

// locations holds one Location for each zone, because loading one reads a file and
// takes kilobytes. A name that cannot be loaded has a nil entry.
var locations struct {
	sync.RWMutex
	byZone map[zone]*time.Location
}

// sharedLocation returns the Location that has key's name, or else its abbreviation and offset.
func sharedLocation(key zone, hint *time.Location) *time.Location {
	locations.RLock()
	l, ok := locations.byZone[key]
	locations.RUnlock()
	if ok {
		return l
	}

	key.name, key.abbreviation = strings.Clone(key.name), strings.Clone(key.abbreviation)
	if key.name == "" {
		l = time.FixedZone(key.abbreviation, key.offset)
	} else {
		l, _ = time.LoadLocation(key.name)
	}
	if l != nil && reflect.DeepEqual(l, hint) {
		l = hint
	}
	locations.Lock()
	defer locations.Unlock()
	if locations.byZone == nil || len(locations.byZone) >= maxLocations {
		locations.byZone = map[zone]*time.Location{}
	}
	locations.byZone[key] = l
	return l
}

// plausible bounds what bad bytes can add to locations.
func (z zone) plausible() bool { return len(z.name)+len(z.abbreviation) <= shortText }
