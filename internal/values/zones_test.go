package values

import (
	"database/sql"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

var berlin = must(time.LoadLocation("Europe/Berlin"))

func TestTimesKeepTheirZoneAndYear(t *testing.T) {
	type Date time.Time
	utc := time.Date(2024, 2, 29, 1, 2, 3, 123456789, time.UTC)
	for _, at := range []time.Time{
		{}, utc, utc.Local(), utc.In(berlin), utc.AddDate(9000, 0, 0).In(berlin), utc.AddDate(-5000, 0, 0),
		utc.In(time.FixedZone("", 5*3600+17*60)), utc.In(time.FixedZone("LMT", 1172)), utc.In(time.FixedZone("Europe/Berlin", 1)),
		time.Date(1880, 1, 1, 0, 0, 0, 0, berlin), utc.In(must(time.LoadLocation("Etc/GMT+5"))),
	} {
		exact(t, at)
		exact(t, Date(at))
		exact[any](t, at, &at, sql.NullTime{Time: at})
		exact(t, struct {
			time.Time
			Zone *time.Location
		}{at, at.Location()})
	}
	exact[*time.Location](t, nil)

	for _, got := range tiers(t, stored[time.Time](), time.Date(2026, 3, 28, 9, 0, 0, 0, must(time.LoadLocation("Europe/Berlin")))) {
		if hour := got.AddDate(0, 0, 1).UTC().Hour(); hour != 7 {
			t.Errorf("a day later is %d:00 UTC, want 7:00", hour)
		}
	}
	now := time.Now()
	for _, got := range tiers(t, stored[time.Time](), now) {
		if got != now.Round(0) { // Equal would not see a monotonic reading
			t.Errorf("got %v, want %v", got, now.Round(0))
		}
	}
}

func TestZonesThatCannotBeFoundAgain(t *testing.T) {
	// The smallest zone file: one type, CET, and no transitions.
	file := "TZif" + strings.Repeat("\x00", 32) + "\x00\x00\x00\x01\x00\x00\x00\x04" + "\x00\x00\x0e\x10\x00\x00CET\x00"
	for _, name := range []string{"Nowhere/Special", "Europe/Berlin"} {
		at := time.Date(2026, 1, 1, 0, 0, 0, 0, must(time.LoadLocationFromTZData(name, []byte(file))))
		inexactButEqual(t, stored[[]time.Time](), []time.Time{at}, "V[] has a time zone", "fixed zone")
	}

	k := must(NewKeeper(stored[time.Time]()))
	data := string(must(k.Keep(new(Held[time.Time]), anyInstant.In(berlin))))
	for _, other := range []string{"Europe/Bxrlin", "Europe/Lisbon"} { // missing, and with other rules
		if err := k.Restore(new(Held[time.Time]), []byte(strings.Replace(data, "Europe/Berlin", other, 1)), k.Fingerprint); !errors.Is(err, errUnknownZone) {
			t.Errorf("%s: got %v", other, err)
		}
	}
}

func TestLocalTimeOfAnotherProcess(t *testing.T) {
	k := must(NewKeeper(stored[time.Time]()))
	if path := os.Getenv("LOCAL_TIME_FILE"); path != "" {
		data := must(k.Keep(new(Held[time.Time]), time.Date(2026, 4, 4, 9, 0, 0, 0, time.Local)))
		must(0, os.WriteFile(path, data, 0o600))
		return
	}
	path := t.TempDir() + "/time"
	writer := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	writer.Env = append(os.Environ(), "TZ=Pacific/Chatham", "LOCAL_TIME_FILE="+path)
	must(writer.Output())

	var held Held[time.Time]
	must(0, k.Restore(&held, must(os.ReadFile(path)), k.Fingerprint))
	if got, want := held.Value.AddDate(0, 0, 1).Format(time.RFC3339), "2026-04-05T09:00:00+12:45"; got != want {
		t.Errorf("a day later is %s, want %s", got, want)
	}
}
