package pgfollow_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/contrib/pgfollow"
	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
	"example.com/layercache/redisstore"
)

var (
	seed   = flag.Uint64("seed", 0, "the history's seed; 0 picks one")
	rounds = flag.Int("rounds", 1, "how often the history inflicts each fault")
)

const (
	hotItems, hotTeams = 120, 30 // what is read; the table has more rows, so that bulk updates collapse

	historySchema = markerSchema + `
		CREATE TABLE teams (id int PRIMARY KEY, name text);
		CREATE TABLE items (id int PRIMARY KEY, team int REFERENCES teams ON DELETE SET NULL, color int, n int) PARTITION BY HASH (id);
		CREATE TABLE items0 PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE items1 PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		ALTER TABLE items0 REPLICA IDENTITY FULL; ALTER TABLE items1 REPLICA IDENTITY FULL;
		INSERT INTO teams SELECT i, 'team' FROM generate_series(0, 29) i;
		INSERT INTO items SELECT i, CASE WHEN i < 120 THEN i % 30 END, i % 4, 0 FROM generate_series(0, 1200) i`
)

func historyOptions() pgfollow.Options {
	return pgfollow.Options{Tables: tags{"marker", "teams", "items"}, Columns: map[string][]string{"items": {"team"}}}
}

// queries are the kinds of entry, each with how many keys it has, its SQL and its tag.
var queries = map[string]struct {
	keys int
	sql  string
	tag  func(key int) string
}{
	"item":  {hotItems, "SELECT items FROM items WHERE id = %d", func(id int) string { return row("items", id) }},
	"team":  {hotTeams, "SELECT name FROM teams WHERE id = %d", func(id int) string { return row("teams", id) }},
	"list":  {hotTeams, "SELECT array_agg(items ORDER BY id) FROM items WHERE team = %d", func(id int) string { return where("items", "team", id) }},
	"color": {4, "SELECT sum(n) FROM items WHERE color = %d", func(c int) string { return where("items", "color", c) }},
	"count": {1, "SELECT count(*) FROM teams WHERE id >= %d", func(int) string { return table("teams") }},
}

func randomWrite(rng *rand.Rand) string {
	item, team, n := rng.IntN(hotItems), rng.IntN(hotTeams), rng.Int32N(1e6)
	switch rng.IntN(10) {
	case 0:
		return fmt.Sprintf("DELETE FROM items WHERE id = %d", item)
	case 1, 2:
		return fmt.Sprintf("INSERT INTO items VALUES (%d, %d, 0, %d) ON CONFLICT (id) DO UPDATE SET team = excluded.team", item, team, n)
	case 3:
		return fmt.Sprintf("UPDATE items SET id = %d WHERE id = %d", rng.IntN(hotItems), item)
	case 4:
		return fmt.Sprintf("UPDATE items SET n = %d WHERE team = %d", n, team)
	case 5:
		return fmt.Sprintf("DELETE FROM teams WHERE id = %d; INSERT INTO teams VALUES (%[1]d, '%d')", team, n)
	case 6:
		return "BEGIN; " + randomWrite(rng) + "; ROLLBACK"
	case 7:
		return randomWrite(rng) + "; " + randomWrite(rng)
	}
	return fmt.Sprintf("UPDATE items SET n = %d, color = %d WHERE id = %d", n, n%4, item)
}

// A site is a replica that caches the queries, and a page for each team that is built from them.
type site struct {
	*replica
	entries *layered.Cache[string, string]
	pages   http.Handler
	queried atomic.Int64
}

func (r *rig) query(ctx context.Context, key string) (answer, tag string, err error) {
	kind, number, _ := strings.Cut(key, "/")
	n, _ := strconv.Atoi(number)
	err = r.db.QueryRow(ctx, "SELECT coalesce(("+fmt.Sprintf(queries[kind].sql, n)+")::text, 'none')").Scan(&answer)
	return answer, queries[kind].tag(n), err
}

func newSite(r *rig) *site {
	s := &site{replica: r.replica()}
	var err error
	s.entries, err = layered.New(layered.Options[string, string]{
		Name: "queries", Group: s.group, TTL: time.Hour,
		Load: func(ctx context.Context, key string) (string, error) {
			s.queried.Add(1)
			answer, tag, err := r.query(ctx, key)
			layered.AddTags(ctx, tag)
			time.Sleep(rand.N(time.Millisecond)) // so that commits overtake loads
			return answer, err
		},
	})
	must(r.tb, err)
	pages, err := httpcache.New(httpcache.Options{Name: "pages", Store: s.store, Scope: httpcache.Public, TTL: time.Hour, Logger: s.log})
	must(r.tb, err)
	r.tb.Cleanup(func() { _ = pages.Close() })
	s.pages = pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		team := strings.TrimPrefix(req.URL.Path, "/page/")
		name, tag, failure := r.query(req.Context(), "team/"+team)
		list, err := s.entries.Get(req.Context(), "list/"+team)
		if w.Header().Set("Cache-Tag", tag); err != nil || failure != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, name, list)
	}))
	return s
}

func (s *site) read(key string) (string, error) {
	if !strings.HasPrefix(key, "page/") {
		return s.entries.Get(s.tb.Context(), key)
	}
	w := httptest.NewRecorder()
	s.pages.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+key, nil))
	return w.Body.String(), nil
}

// followInChild is the whole of a process that only follows, and that the history kills.
func followInChild(url, redisAddr string) error {
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}), storeOptions)
	if err != nil {
		return err
	}
	opts := historyOptions()
	opts.URL = url
	if opts.Group, err = layered.NewGroup(layered.GroupOptions{Store: store}); err != nil {
		return err
	}
	if _, err = pgfollow.Start(opts); err == nil {
		time.Sleep(time.Hour)
	}
	return err
}

// TestHistory writes and reads at random while it inflicts one fault after another. After each, once the
// follower has caught up, every read on each replica must equal the database. Few rows change between
// two checks, so a later write seldom hides a lost invalidation.
func TestHistory(t *testing.T) {
	r := newRig(t, historySchema)
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	rng := rand.New(rand.NewPCG(chosen, 0))
	sites := []*site{newSite(r), newSite(r)}
	own := sites[0]
	must(t, own.tryStart(historyOptions()))

	var keys []string
	for kind, q := range queries {
		for n := range q.keys {
			keys = append(keys, fmt.Sprint(kind, "/", n))
		}
	}
	for n := range hotTeams {
		keys = append(keys, fmt.Sprint("page/", n))
	}
	write := func() {
		for range 12 {
			_, _ = r.db.Exec(t.Context(), randomWrite(rng)) // it may break a constraint, or find the server down
			time.Sleep(time.Duration(rng.IntN(3)) * time.Millisecond)
		}
	}
	faults := []struct {
		name    string
		inflict func()
	}{
		{"none", write},
		{"a bulk update", func() { r.exec("UPDATE items SET n = n + 1") }},
		{"a migration", func() { r.exec("ALTER TABLE teams ALTER name TYPE text USING name || '!'") }},
		{"the holder's connection is cut", func() { r.exec("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots") }},
		{"the holder is killed", func() {
			must(t, own.Close())
			r.await("SELECT NOT bool_or(active) FROM pg_replication_slots")
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), childEnv+"="+r.url()+" "+r.redis.Addr())
			child := redistest.Spawn(t, cmd)
			r.await("SELECT bool_or(active) FROM pg_replication_slots")
			must(t, own.tryStart(historyOptions()))
			write()
			child.Kill()
		}},
		{"Redis is killed, and returns empty", func() { r.redis.Kill(); write(); r.redis.Restart() }},
		{"Redis returns with older data", func() { r.redis.Snapshot(); write(); r.redis.Restart() }},
		{"PostgreSQL restarts", func() { r.pg.Stop(); r.pg.Restart(); r.db.Reset() }},
		{"PostgreSQL crashes with commits in memory", func() {
			r.exec("SET LOCAL synchronous_commit = off; UPDATE items SET n = n + 1 WHERE id < 120")
			for _, key := range keys[:40] {
				_, _ = own.read(key)
			}
			r.pg.Restart()
			r.db.Reset()
		}},
	}

	var reads, loads int64
	for step := range *rounds * len(faults) {
		if step%len(faults) == 0 {
			rng.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		fault := faults[step%len(faults)]
		t.Log("fault:", fault.name)
		func() {
			reading, stop := context.WithCancel(t.Context())
			var readers sync.WaitGroup
			defer readers.Wait()
			defer stop()
			for i := range 4 {
				readers.Go(func() {
					for ; reading.Err() == nil; time.Sleep(200 * time.Microsecond) {
						_, _ = sites[i%2].read(keys[rand.IntN(len(keys))])
					}
				})
			}
			write()
			fault.inflict()
			write()
			own.catchUp()
			sites[1].hear()
		}()

		loads -= sites[0].queried.Load() + sites[1].queried.Load()
		for _, key := range keys {
			want := r.truth(key)
			for i, s := range sites {
				if got, err := s.read(key); got != want || err != nil {
					t.Fatalf("after %s, %s on replica %d is %q, %v; the database has %q", fault.name, key, i, got, err, want)
				}
				reads++
			}
		}
		loads += sites[0].queried.Load() + sites[1].queried.Load()
	}
	if t.Logf("%d reads were checked, with %d loads", reads, loads); loads > reads/2 {
		t.Error("too few came from the cache for that to show much")
	}
}

// truth returns what a read of key should, from the database alone.
func (r *rig) truth(key string) string {
	r.tb.Helper()
	if team, ok := strings.CutPrefix(key, "page/"); ok {
		return r.truth("team/"+team) + r.truth("list/"+team)
	}
	answer, _, err := r.query(r.tb.Context(), key)
	must(r.tb, err)
	return answer
}
