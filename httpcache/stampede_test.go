package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

// crowd starts n requests, each once those before it are blocked.
func (g *rig) crowd(n int, lines ...string) (replies []func() reply) {
	for range n {
		replies = append(replies, g.start(lines...))
		synctest.Wait()
	}
	return replies
}

// slowly takes a second over each response.
func slowly(handle origin) origin {
	return func(w http.ResponseWriter, r *http.Request, run int64) {
		time.Sleep(time.Second)
		handle(w, r, run)
	}
}

func took(t *testing.T, began time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(began); got != want {
		t.Errorf("took %v on the fake clock, want %v", got, want)
	}
}

func TestOneRunPerStampede(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(numbered(minute)))
		for round := range 2 {
			replies, body := g.crowd(20), fmt.Sprint("v", round+1)
			replies[0]().is(200, body, "Cache-Status: web; fwd=uri-miss; stored")
			for _, reply := range replies[1:] {
				reply().is(200, body, "Cache-Status: web; fwd=uri-miss; collapsed; ttl=59")
			}
			g.get().is(200, body)
			time.Sleep(time.Minute)
		}
		if got, want := g.Stats().Reads, (layered.ReadStats{L1: 2, Loaded: 2, Coalesced: 38}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestWaitersGetOnlyWhatCouldBeStored(t *testing.T) {
	for name, c := range map[string]struct{ response, leader, waiter string }{
		"cookie":           {minute + "\nSet-Cookie: a=b", "X: 1", "X: 1"},
		"private":          {minute + ", private", "X: 1", "X: 1"},
		"unmarked":         {"X: 1", "X: 1", "X: 1"},
		"star":             {minute + "\nVary: *", "X: 1", "X: 1"},
		"signed-in waiter": {minute, "X: 1", "Cookie: ann"},
		"signed-in both":   {minute, "Authorization: bob", "Authorization: ann"},
	} {
		bubble(t, name, func(t *testing.T) {
			g := newRig(t, plain, slowly(numbered(strings.Split(c.response, "\n")...)))
			began, seen := time.Now(), map[string]bool{}
			for _, reply := range append(g.crowd(1, c.leader), g.crowd(10, c.waiter)...) {
				seen[reply().body] = true
			}
			if len(seen) != 11 || time.Since(began) > 3*time.Second {
				t.Errorf("11 clients got %d responses in %v", len(seen), time.Since(began))
			}

			began = time.Now()
			for _, reply := range g.crowd(10, c.waiter) {
				reply()
			}
			took(t, began, time.Second)
			if s := g.Stats(); s.Loads.Failed+s.Reads.Failed != 0 {
				t.Errorf("an unshareable response counted as a failure: %+v", s)
			}
		})
	}
}

func TestPrivatePageDoesNotSpoilThePublicOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(numbered(minute)))
		ann := g.crowd(1, "Cookie: ann")
		for _, reply := range g.crowd(10) {
			reply().is(200, "v2")
		}
		ann[0]().is(200, "v1")
	})
}

func TestRouteThatBecomesCacheable(t *testing.T) {
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
		numbered(map[bool]string{true: "X: 1", false: minute}[run == 1])(w, r, run)
	})
	for _, body := range []string{"v1", "v2", "v3", "v3"} {
		g.get().is(200, body)
	}
}

func TestConcurrentFirstRequestsEachGetTheirVariant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(func(w http.ResponseWriter, r *http.Request, _ int64) {
			add(w.Header(), minute, "Vary: Language")
			fmt.Fprint(w, r.Header.Get("Language"))
		}))
		began, replies := time.Now(), map[string][]func() reply{}
		for _, language := range []string{"de", "en", "fr", "it"} {
			replies[language] = g.crowd(5, "Language: "+language)
		}
		for language, replies := range replies {
			for _, reply := range replies {
				reply().is(200, language)
			}
		}
		g.ran(4)
		took(t, began, 2*time.Second)
	})
}

func TestWaiterTakesOverFromAClientThatLeft(t *testing.T) {
	for name, leave := range map[string]func(http.ResponseWriter){
		"returns": func(http.ResponseWriter) {},
		"aborts":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"lingers": func(http.ResponseWriter) { time.Sleep(time.Hour) },
	} {
		bubble(t, name, func(t *testing.T) {
			g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
				if slowly(numbered(minute))(w, r, run); run == 1 {
					<-r.Context().Done()
					leave(w)
				}
			})
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			leader, began := async(func() reply {
				defer func() { _ = recover() }()
				return g.send(ctx, "GET", "/")
			}), time.Now()
			synctest.Wait()
			for _, reply := range g.crowd(5) {
				reply().is(200, "v2")
			}
			took(t, began, 3*time.Second)
			leader()
			if s := g.Stats(); s.Loads.Failed+s.Loads.TimedOut+s.Reads.Failed != 0 {
				t.Errorf("a departed client counted as a failure: %+v", s)
			}
		})
	}
}

// A load may begin after its request has left, and must then not run the handler.
func TestRequestsThatLeaveAtAnyMoment(t *testing.T) {
	type returnedKey struct{}
	g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, _ int64) {
		if returned, ok := r.Context().Value(returnedKey{}).(*bool); ok && *returned {
			t.Error("the handler ran after ServeHTTP had returned")
		}
		if add(w.Header(), minute); r.Context().Err() == nil {
			fmt.Fprint(w, "whole")
		}
	})
	for i := range 500 {
		target, returned := fmt.Sprint("/", i), false
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), returnedKey{}, &returned))
		var both sync.WaitGroup
		both.Go(func() { g.do("GET", target).is(200, "whole") })
		both.Go(func() {
			go cancel()
			g.send(ctx, "GET", target)
			returned = true
		})
		both.Wait()
		cancel()
	}
}

func TestHandlerSlowerThanItsFreshness(t *testing.T) {
	for _, line := range []string{"Cache-Control: max-age=1", "Cache-Control: max-age=0, stale-if-error=60"} {
		bubble(t, line, func(t *testing.T) {
			g, began := newRig(t, plain, slowly(numbered(line))), time.Now()
			for _, reply := range g.crowd(5) {
				reply()
			}
			g.ran(5)
			took(t, began, 2*time.Second)
		})
	}
}

func TestWaiterEndsWithItsOwnContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(numbered(minute)))
		leader, began := g.crowd(1), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		g.send(ctx, "GET", "/").is(504, "Gateway Timeout\n")
		took(t, began, time.Millisecond)
		leader[0]().is(200, "v1")
	})
}

func TestHungHandlerHoldsWaitersForMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		g := newRig(t, httpcache.Options{MaxWait: 5 * time.Second, Scope: httpcache.Public}, gated(gate, numbered(minute)))
		leader, began := g.crowd(1), time.Now()
		g.get().is(200, "v2")
		took(t, began, 5*time.Second)
		close(gate)
		leader[0]().is(200, "v1", "Cache-Status: web; fwd=uri-miss; detail=too-slow")
	})
}

func TestHandlersAreNotThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newRig(t, plain, slowly(numbered(minute))), time.Now()
		var clients sync.WaitGroup
		for i := range 300 {
			clients.Go(func() { g.do("GET", fmt.Sprint("/", i)) })
		}
		clients.Wait()
		took(t, began, time.Second)
	})
}

func TestPanicReachesItsOwnRequestOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
			if slowly(numbered(minute, "Cache-Tag: t"))(w, r, run); run == 1 {
				panic("boom")
			}
		})
		caught := make(chan any, 1)
		go func() {
			defer func() { caught <- recover() }()
			g.get()
		}()
		synctest.Wait()
		g.get().is(200, "v2")
		if p, s := <-caught, g.Stats(); p != "boom" || s.Loads.Failed != 1 || s.Reads.Failed != 1 {
			t.Errorf("caught %v; stats: %+v", p, s)
		}
	})
}

// A stuck writer is a client that reads nothing until gate is closed.
type stuck struct {
	*httptest.ResponseRecorder
	gate <-chan struct{}
}

func (s stuck) Write(p []byte) (int, error) {
	<-s.gate
	return s.ResponseRecorder.Write(p)
}

func TestSlowClientDoesNotStallWaiters(t *testing.T) {
	for name, c := range map[string]struct {
		flush bool
		body  string
		wait  time.Duration
	}{"buffered": {false, "v1", time.Second}, "flushed": {true, "v2", 3 * time.Second}} {
		bubble(t, name, func(t *testing.T) {
			g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
				if slowly(numbered(minute))(w, r, run); c.flush {
					w.(http.Flusher).Flush()
				}
			})
			gate, began := make(chan struct{}), time.Now()
			defer close(gate)
			go g.ServeHTTP(stuck{httptest.NewRecorder(), gate}, httptest.NewRequest(http.MethodGet, "/", nil))
			synctest.Wait()
			g.get().is(200, c.body)
			took(t, began, c.wait)
		})
	}
}

func TestInvalidationOvertakesARunningHandler(t *testing.T) {
	for name, invalidate := range map[string]func(*rig) error{
		"tag":   func(g *rig) error { return g.InvalidateTags(g.t.Context(), "b") },
		"clear": func(g *rig) error { return g.Clear(g.t.Context()) },
		"post":  func(g *rig) error { return g.do("POST", "/").err },
	} {
		bubble(t, name, func(t *testing.T) {
			gate, version := make(chan struct{}), "old"
			g := newRig(t, plain, func(w http.ResponseWriter, r *http.Request, run int64) {
				add(w.Header(), minute, "Cache-Tag: a, b")
				fmt.Fprint(w, version)
				gated(gate, func(http.ResponseWriter, *http.Request, int64) {})(w, r, run)
			})
			early := g.crowd(1)
			version = "new"
			if err := invalidate(g); err != nil {
				t.Fatal(err)
			}
			late := g.crowd(1)
			close(gate)
			early[0]().is(200, "old")
			late[0]().is(200, "new")
			g.get().is(200, "new")
		})
	}
}

func TestStaleWhileRevalidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(numbered(minute+", stale-while-revalidate=30")))
		g.get()
		time.Sleep(time.Minute)
		replies, began := g.crowd(5), time.Now()
		for _, reply := range replies[1:] {
			reply().is(200, "v1", "Cache-Status: web; hit; ttl=-1")
		}
		took(t, began, 0)
		replies[0]().is(200, "v1")
		took(t, began, time.Second) // ServeHTTP outlasts the handler
		g.get().is(200, "v2")
		time.Sleep(89 * time.Second)
		g.get().is(200, "v3")
	})
}

func TestBypassAndUpdate(t *testing.T) {
	g := newRig(t, plain, numbered(minute, "Cache-Tag: t"))
	g.get().is(200, "v1")
	g.send(layered.Bypass(t.Context()), "GET", "/").is(200, "v2", "Cache-Status: web; fwd=bypass")
	g.get().is(200, "v1")
	err := layered.Update(t.Context(), func(ctx context.Context) error {
		g.send(ctx, "GET", "/").is(200, "v3")
		err := g.InvalidateTags(ctx, "t")
		g.get().is(200, "v4")
		g.get().is(200, "v5")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	g.get().is(200, "v6")
	g.get().is(200, "v6")
}

func TestCloseLeavesHandlersWorking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, plain, slowly(numbered(minute)))
		replies := g.crowd(2)
		if err := g.Close(); err != nil {
			t.Fatal(err)
		}
		replies[0]().is(200, "v1")
		replies[1]().is(200, "v2")
		g.get().is(200, "v3")
		g.do("POST", "/").is(200, "v4")
	})
}
