package integration

import (
	"strings"
	"sync"
	"testing"
	"time"
)

func TestUpgradeFromFormat1(t *testing.T) {
	r := buildReleases(t)
	scenarios := map[string]func(deployment){
		"entries stay":                  r.entriesStay,
		"an old Update that died":       r.oldUpdateDies,
		"the new one says what it does": r.warnsAndRecovers,
		"an old job comes and goes":     r.oldJobComesAndGoes,
		"going back":                    r.goingBack,
	}
	for name, write := range invalidations {
		scenarios["together, "+name] = func(d deployment) { r.runTogether(d, write) }
	}

	// The scenarios mostly wait, so more of them run at once than there are cores.
	for topology, deploy := range map[string]func(*testing.T) deployment{"one server": oneServer, "Cluster": threeMasters} {
		var running sync.WaitGroup
		for name, scenario := range scenarios {
			running.Go(func() { t.Run(topology+"/"+name, func(t *testing.T) { scenario(deploy(t)) }) })
		}
		running.Wait()
	}
}

// replicaCaches are the caches of testdata/replica whose entries outlast the upgrade.
var replicaCaches = []string{"shops", "json", "custom", "pointer", "text", "large", "pages"}

func (r releases) entriesStay(d deployment) {
	live := []string{"plain", "absent", "varied", "later-deleted", "later-tagged"}
	dead := []string{"cleared", "deleted", "absent-deleted", "tagged"}
	old := d.start(r.old)
	for _, cache := range replicaCaches {
		old.wantCurrent(cache, "cleared")
		old.do("clear", cache)
		old.wantCurrent(cache, append(live, "deleted", "absent-deleted", "tagged", "set", "reloaded")...)
	}
	d.change(append(dead, "set", "reloaded")...)
	for _, cache := range replicaCaches {
		old.do("delete", cache, "deleted")
		old.do("delete", cache, "absent-deleted")
		old.do("set", cache, "set")
		old.do("tag", cache, "tagged", "reloaded")
		old.wantCurrent(cache, "set", "reloaded")
	}
	old.do("tag", "text", "plain") // in format 1, this reaches no other cache
	old.wantCurrent("text", "plain")
	old.wantCurrent("methods", "plain")
	old.exit()

	first := d.start(r.current)
	if first.wantCurrent("methods", "plain") != 1 {
		d.t.Error("it served what a type's JSON methods wrote, which may differ from the loader's value")
	}
	for _, cache := range replicaCaches {
		first.wantCached(cache, append(live, "set", "reloaded")...)
	}
	time.Sleep(maxLag) // long enough to mistake the record for an old replica's
	second := d.start(r.current)
	for _, cache := range replicaCaches {
		second.wantCached(cache, append(live, "set", "reloaded")...)
		second.wantCurrent(cache, dead...)
	}

	d.change("later-deleted", "later-tagged")
	for _, cache := range replicaCaches {
		first.do("delete", cache, "later-deleted")
		first.do("tag", cache, "later-tagged")
	}
	third := d.start(r.current)
	for _, cache := range replicaCaches {
		third.wantCurrent(cache, "later-deleted", "later-tagged")
	}
	if strings.Contains(first.log()+second.log(), "caches less") {
		d.t.Error("it warned of an old replica, and none was running")
	}
}

// The new release starts while the marks stand, and the commit comes after it
// has read the rows.
func (r releases) oldUpdateDies(d deployment) {
	old := d.start(r.old)
	old.wantCurrent("shops", "by-key", "by-tag")
	old.do("update")
	old.do("delete", "shops", "by-key")
	old.do("tag", "shops", "by-tag")
	old.Kill()

	current := d.start(r.current)
	current.wantCurrent("shops", "by-key", "by-tag")
	d.change("by-key", "by-tag")
	current.wantCurrentAfterLag("shops", "by-key")
	current.wantCurrent("shops", "by-tag")
}

// An invalidation changes the row k, and tells a cache in its own way.
type invalidation func(writer *replica, cache string)

func after(command string) invalidation {
	return func(writer *replica, cache string) {
		writer.change("k")
		writer.do(command, cache, "k")
	}
}

func inUpdate(command string) invalidation {
	return func(writer *replica, cache string) {
		writer.do("update")
		writer.do(command, cache, "k")
		writer.change("k")
		writer.do("end")
	}
}

var invalidations = map[string]invalidation{
	"Delete": after("delete"), "Set": after("set"), "InvalidateTags": after("tag"), "Clear": after("clear"),
	"Update by key": inUpdate("delete"), "Update by tag": inUpdate("tag"),
}

func (r releases) runTogether(d deployment, write invalidation) {
	old, current := d.start(r.old), d.start(r.current)
	for _, cache := range []string{"shops", "pages"} {
		// The first write of each cache meets an old replica that has not yet
		// noticed the new one, and the others meet one that has.
		old.wantCurrent(cache, "k")
		for _, turn := range []struct{ writer, reader *replica }{{current, old}, {old, current}, {current, old}} {
			turn.reader.wantCurrent(cache, "k")
			turn.writer.wantCurrent(cache, "k")
			write(turn.writer, cache)
			turn.writer.wantCurrent(cache, "k")
			turn.reader.wantCurrentAfterLag(cache, "k")
		}
	}
}

func (r releases) warnsAndRecovers(d deployment) {
	old, current := d.start(r.old), d.start(r.current)
	old.wantCurrent("shops", "k")
	current.wantCurrent("shops", "k")
	current.awaitLog("caches less")
	time.Sleep(2 * maxLag)
	if log := current.log(); strings.Contains(log, "has gone") || strings.Count(log, "\n") > 5 {
		d.t.Error("while the old replica runs, want one warning and no word that it has gone")
	}

	old.exit()
	current.awaitLog("has gone")
	current.wantCurrent("shops", "k")
	time.Sleep(maxLag)
	current.wantCached("shops", "k")
	d.start(r.current).wantCached("shops", "k")
}

// A job of the old release invalidates a tag and exits, between two looks of a
// new replica that has never seen an old one.
func (r releases) oldJobComesAndGoes(d deployment) {
	current := d.start(r.current)
	current.wantCurrent("shops", "k")
	job := d.start(r.old)
	after("tag")(job, "shops")
	job.exit()
	current.wantCurrentAfterLag("shops", "k")
	d.start(r.current).wantCurrent("shops", "k")
}

// Each release in turn invalidates what the other stored, and exits.
func (r releases) goingBack(d deployment) {
	for _, program := range []string{r.old, r.current, r.old, r.current} {
		replica := d.start(program)
		replica.wantCurrent("shops", "k", "other")
		d.change("other")
		replica.do("tag", "shops", "other")
		replica.exit()
	}
}
