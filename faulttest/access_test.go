package faulttest

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// documentedRules returns the rules of the manual's two ACL SETUSER commands.
func documentedRules(t *testing.T) (everywhere, onCluster []string) {
	t.Helper()
	manual, err := os.ReadFile("../docs/servers.md")
	must(t, err)
	commands := regexp.MustCompile(`(?m)^ACL SETUSER cache (.*)`).FindAllStringSubmatch(string(manual), -1)
	wantEqual(t, "ACL commands in the manual", len(commands), 2)
	return strings.Fields(commands[0][1]), strings.Fields(commands[1][1])
}

// addUser makes the user that the manual describes, with further rules.
func addUser(t *testing.T, server *redistest.Server, rules ...string) {
	t.Helper()
	documented, _ := documentedRules(t)
	command := []any{"ACL", "SETUSER", "cache"}
	for _, rule := range append(documented, rules...) {
		command = append(command, rule)
	}
	server.Do(command...)
}

func userClient(t *testing.T, server *redistest.Server, password string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), Username: "cache", Password: password})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// exercise makes every kind of call to Redis, and wants each to work.
func exercise(t *testing.T, a, b *instance) {
	t.Helper()
	slow := a.db.stopNextLoad("awaited")
	holder := a.getLater("awaited")
	receive(t, "the load", slow.reached)
	waiter := b.getLater("awaited")

	keys := append(eachKey(""), "updated")
	b.warm(keys...)
	a.wantCached(keys...)
	rewriteEach(a, "")
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		defer a.db.change("updated")
		return a.Delete(ctx, "updated")
	}))
	b.wantCurrentAfterLag(keys...) // long enough for the lease to be renewed

	close(slow.open)
	wantEqual(t, "the waiter's value", waiter(), holder())
	must(t, a.Refresh(t.Context(), keys...))
	must(t, a.Clear(t.Context()))
	wantEqual(t, "failed calls", a.Stats().Store.Errors+b.Stats().Store.Errors, 0)
}

func TestDocumentedACLSuffices(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase()
	addUser(t, server)
	exercise(t, join(t, db, userClient(t, server, "secret")), join(t, db, userClient(t, server, "secret")))
}

func TestDocumentedACLSufficesOnCluster(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t, 0), newDatabase()
	_, rules := documentedRules(t)
	for _, master := range cluster.Masters {
		addUser(t, master, rules...)
	}
	user := func() *instance {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Masters[0].Addr()}, Username: "cache", Password: "secret"})
		t.Cleanup(func() { _ = rdb.Close() })
		return join(t, db, rdb)
	}
	a := user()
	exercise(t, a, user())

	slot, from := cluster.Slot(redisKey("moving"))
	cluster.Migrate(slot, cluster.Masters[from], cluster.Masters[(from+1)%3], func() { a.rewrite("moving") })
}

func TestDeniedAccessIsNamed(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		password string
		rules    []string
		cause    string
	}{
		"wrong password": {"wrong", nil, "password"},
		"no scripts":     {"secret", []string{"-@scripting"}, "'eval"},
		"no keys":        {"secret", []string{"resetkeys"}, "~prefix:*"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			addUser(t, p.server, tc.rules...)
			denied := launch(t, p.db, userClient(t, p.server, tc.password))
			denied.awaitLog(tc.cause)

			// A write either says why it failed, or works.
			p.near.warm("written")
			p.db.change("written")
			if err := denied.Delete(t.Context(), "written"); err == nil {
				p.newcomer().wantCurrent("written")
			} else if wantUnavailable(t, err); !strings.Contains(strings.ToLower(err.Error()), tc.cause) {
				t.Errorf("error %q does not name the cause, %q", err, tc.cause)
			}

			denied.warm("k")
			p.near.rewrite("k")
			denied.wantCurrentAfterLag("k")

			addUser(t, p.server, ">"+tc.password)
			denied.awaitUp()
		})
	}
}

func TestLoggedPermissionsAreTheDocumentedOnes(t *testing.T) {
	t.Parallel()
	server := redistest.StartReal(t)
	addUser(t, server, "resetkeys")
	denied := launch(t, newDatabase(), userClient(t, server, "secret"))
	denied.awaitLog("+evalsha")
	documented, _ := documentedRules(t)
	commands := func(text string) string {
		return strings.Join(regexp.MustCompile(`\+[a-z]+`).FindAllString(text, -1), " ")
	}
	wantEqual(t, "commands", commands(denied.logLine("+evalsha")), commands(strings.Join(documented, " ")))
}

// Reads and writes do not need XREAD, since the proof catches up with the log.
func TestDeniedFeedIsNamed(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	addUser(t, p.server, "-xread")
	denied := launch(t, p.db, userClient(t, p.server, "secret"))
	denied.awaitLog("'xread'")
	wantEqual(t, "whether the feed is up", denied.Stats().Store.FeedUp, false)

	denied.warm("unheard", "untouched")
	p.near.rewrite("unheard")
	denied.wantCurrentAfterLag("unheard")
	denied.wantCached("untouched")

	addUser(t, p.server)
	denied.awaitUp()
}

// logLine returns the first line of the instance's log that has text in lower
// or upper case, or "" if there is none.
func (in *instance) logLine(text string) string {
	for _, line := range in.log.lines() {
		if strings.Contains(strings.ToLower(line), text) {
			return line
		}
	}
	return ""
}

func (in *instance) awaitLog(text string) {
	in.t.Helper()
	redistest.Await(in.t, "a log line that says "+text, func() bool { return in.logLine(text) != "" })
}

func TestWrongPasswordIsNamedAfterAnotherFailure(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.StartReal(t).Addr())
	proxy.Refuse()
	in := launch(t, newDatabase(), redistest.StockClient(t, proxy.Addr())) // the server has no such user
	redistest.Await(t, "the first failure", func() bool { return in.log.has("Redis is down") })
	proxy.Heal()
	redistest.Await(t, "the log to name the password", func() bool { return in.log.has("username and password") })
}
