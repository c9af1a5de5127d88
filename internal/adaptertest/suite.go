package adaptertest

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/layercache/httpcache"
	"example.com/layercache/internal/redistest"
)

type suite struct {
	*testing.T
	build  Builder
	layout Layout
}

// Run tests an adapter in every layout.
func Run(t *testing.T, build Builder) {
	for name, test := range map[string]func(suite){
		"hits": hits, "authentication": authentication, "stampede": stampede, "writes": writes, "query": query,
		"failures": failures, "unknown route": unknownRoute, "rescue": rescue,
		"background revalidation": backgroundRevalidation, "validators": validators, "stream": stream,
	} {
		for _, layout := range []Layout{OnRoute, OnGroup, Twice} {
			t.Run(name+"/"+string(layout), func(t *testing.T) { test(suite{t, build, layout}) })
		}
	}
}

const fresh = "public, max-age=60"

var errBroken = errors.New("broken")

// page writes "v1" on the first run, "v2" on the second, and so on.
func page(c Call, cacheControl string) error {
	c.Writer.Header().Set("Cache-Control", cacheControl)
	c.Writer.Header().Set("Content-Type", "text/plain")
	c.Writer.Header().Set("Cache-Tag", "p"+c.ID)
	_, err := fmt.Fprint(c.Writer, "v", c.Run)
	return err
}

func freshPage(c Call) error { return page(c, fresh) }

func hits(s suite) {
	site := s.serve(httpcache.Options{}, freshPage)
	for _, origin := range []string{"https://a.test", "https://b.test", "https://a.test"} {
		got := site.get("Origin: " + origin).is("v1")
		if allowed := got.header["Access-Control-Allow-Origin"]; !got.gzipped || !slices.Equal(allowed, []string{origin}) {
			s.Errorf("gzipped is %v, and %s got the header %v", got.gzipped, origin, got.header)
		}
	}
	site.get("Accept-Encoding: identity").is(map[bool]string{true: "v2", false: "v1"}[s.layout == OnGroup])
	site.do(http.MethodHead, "/p/4", "Accept-Encoding: identity").is("")
	runs := site.runs.Load()
	if err := site.cache.InvalidateTags(s.Context(), "p4"); err != nil {
		s.Fatal(err)
	}
	site.get().is(fmt.Sprint("v", runs+1))
}

func authentication(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		return page(c, map[string]string{"4": fresh, "5": "max-age=60"}[c.ID])
	})
	site.get().is("v1")
	site.get("X-Api-Key: wrong").hasStatus(http.StatusUnauthorized)
	site.do(http.MethodGet, "/p/5").is("v2")
	site.do(http.MethodGet, "/p/5").is("v3")
}

func stampede(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		c.Writer.Header().Set("Cache-Control", fresh)
		_, err := fmt.Fprint(c.Writer, c.ID)
		return err
	})
	var clients sync.WaitGroup
	for i := range 64 {
		id := fmt.Sprint(i % 4)
		clients.Go(func() { site.do(http.MethodGet, "/p/"+id).is(id) })
	}
	clients.Wait()
	site.ran(4)
}

func writes(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		if c.Request.Method == http.MethodDelete {
			return StatusError(http.StatusForbidden)
		}
		return freshPage(c)
	})
	site.do(http.MethodGet, "/p/4?lang=en").is("v1")
	site.do(http.MethodDelete, "/p/4").hasStatus(http.StatusForbidden)
	site.do(http.MethodGet, "/p/4?lang=en").is("v1")
	site.do(http.MethodPut, "/p/4").is("v3")
	site.do(http.MethodGet, "/p/4?lang=en").is("v4")
}

// Authentication has made the framework parse the whole query before the cache sees it.
func query(s suite) {
	site := s.serve(httpcache.Options{Query: func(name string) bool { return name == "lang" }}, func(c Call) error {
		c.Writer.Header().Set("Cache-Control", fresh)
		_, err := fmt.Fprint(c.Writer, c.Query("lang"), c.Query("utm"), c.Query("key"), " ", c.Request.URL)
		return err
	})
	for _, target := range []string{"/p/4?utm=1&lang=en&key=" + Key, "/p/4?key=" + Key + "&lang=en"} {
		site.do(http.MethodGet, target, "X-Api-Key: ").is("en /p/4?lang=en")
	}
	site.ran(1)
}

// A fault is a way for a handler to fail, after it has marked its response as fresh.
type fault struct {
	midway bool // it has written part of the page
	panics bool
	err    error
	status int // that the client gets
}

var faults = map[string]fault{
	"error":        {err: errBroken, status: http.StatusInternalServerError},
	"503":          {err: StatusError(http.StatusServiceUnavailable), status: http.StatusServiceUnavailable},
	"404":          {err: StatusError(http.StatusNotFound), status: http.StatusNotFound},
	"silence":      {status: http.StatusOK},
	"panic":        {panics: true, status: http.StatusInternalServerError},
	"error midway": {midway: true, err: errBroken, status: http.StatusOK},
	"panic midway": {midway: true, panics: true, status: http.StatusOK},
}

func (f fault) happen(c Call) error {
	if c.Writer.Header().Set("Cache-Control", fresh); f.midway {
		fmt.Fprint(c.Writer, "half")
	}
	if f.panics {
		panic("boom")
	}
	return f.err
}

func failures(s suite) {
	for name, f := range faults {
		s.Run(name, func(t *testing.T) {
			site := suite{t, s.build, s.layout}.serve(httpcache.Options{}, func(c Call) error {
				if c.Run == 1 {
					return f.happen(c)
				}
				return freshPage(c)
			})
			site.get().hasStatus(f.status)
			site.get().is("v2")
		})
	}
}

func unknownRoute(s suite) {
	site := s.serve(httpcache.Options{TTL: time.Minute, Scope: httpcache.Public}, freshPage)
	for range 2 {
		site.do(http.MethodGet, "/nowhere").hasStatus(http.StatusNotFound)
	}
}

func rescue(s suite) {
	for name, rescued := range map[string]bool{"error": true, "503": true, "error midway": true, "404": false} {
		s.Run(name, func(t *testing.T) {
			site := suite{t, s.build, s.layout}.serve(httpcache.Options{}, func(c Call) error {
				if c.Run == 1 {
					return page(c, "public, max-age=0, stale-if-error=60")
				}
				return faults[name].happen(c)
			})
			site.get().is("v1")
			if got := site.get(); rescued {
				got.is("v1")
			} else {
				got.hasStatus(faults[name].status)
			}
			site.ran(2)
		})
	}
}

func backgroundRevalidation(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		switch c.Run {
		case 1:
			return page(c, "public, max-age=0, stale-while-revalidate=60, stale-if-error=60")
		case 2:
			return errBroken
		}
		return freshPage(c)
	})
	site.get().is("v1")
	redistest.Await(s, "the new page", func() bool {
		got := site.get()
		if got.body != "v3" {
			got.is("v1")
		}
		return got.body == "v3"
	})
	site.ran(3)
}

func validators(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		// The third run answers 304 for another entity, so the cache must ask once more.
		c.Writer.Header().Set("Etag", map[bool]string{true: `"a"`, false: `"b"`}[c.Run < 3])
		if c.Request.Header.Get("If-None-Match") != "" {
			c.Writer.WriteHeader(http.StatusNotModified)
			return nil
		}
		return page(c, "public, max-age=0, stale-if-error=60")
	})
	site.get(`If-None-Match: "a"`).hasStatus(http.StatusNotModified)
	site.get().is("v1")
	site.get().is("v4")
}

func stream(s suite) {
	site := s.serve(httpcache.Options{}, func(c Call) error {
		c.Writer.Header().Set("Cache-Control", fresh)
		c.Writer.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintln(c.Writer, "data:", c.Run)
		err := http.NewResponseController(c.Writer).Flush()
		<-c.Request.Context().Done()
		return err
	})
	for run := 1; run <= 2; run++ { // the first stays open
		res, err := site.open(http.MethodGet, "/p/4")
		if err != nil {
			s.Fatal(err)
		}
		defer res.Body.Close()
		if line, err := bufio.NewReader(res.Body).ReadString('\n'); strings.TrimSpace(line) != fmt.Sprint("data: ", run) {
			s.Errorf("read %q, %v", line, err)
		}
	}
}
