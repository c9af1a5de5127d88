package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"example.com/layercache/internal/pgtest"
	"example.com/layercache/internal/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A site is a running blog.
type site struct {
	*testing.T
	url string
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func start(t *testing.T, c config) site {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- run(t.Context(), c, listener, func() { close(ready) }) }()
	select {
	case err := <-ended:
		t.Fatal(err)
	case <-ready:
	}
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return site{t, "http://" + listener.Addr().String()}
}

type page struct {
	status int
	body   string
	hit    bool
}

func (s site) read(response *http.Response, err error) page {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.Fatal(err)
	}
	return page{response.StatusCode, string(body), strings.Contains(response.Header.Get("Cache-Status"), "; hit")}
}

func (s site) get(path string) page { return s.read(client.Get(s.url + path)) }

// post sends a form, and checks the page that it leads to.
func (s site) post(path, title, body string, status int, want string) {
	s.Helper()
	got := s.read(client.PostForm(s.url+path, url.Values{"title": {title}, "body": {body}}))
	if got.status != status || !strings.Contains(got.body, want) {
		s.Errorf("POST %s: got %+v, want %d with %q", path, got, status, want)
	}
}

// shows checks that a page has this text at once, and then waits until it is cached.
func (s site) shows(path, text string) {
	s.Helper()
	if got := s.get(path); !strings.Contains(got.body, text) {
		s.Fatalf("GET %s: got %+v, want %q", path, got, text)
	}
	s.comesToShow(path, text)
}

func (s site) comesToShow(path, text string) {
	s.Helper()
	redistest.Await(s, path+" to be cached with "+text, func() bool {
		got := s.get(path)
		return got.hit && strings.Contains(got.body, text)
	})
}

func (s site) isGone(path string) bool { return s.get(path).status == http.StatusNotFound }

// writeAndRead leaves post 1, with a comment.
func (s site) writeAndRead() {
	s.shows("/", "No posts yet")
	if !s.isGone("/posts/1") || !s.isGone("/posts/first") {
		s.Error("a post exists already")
	}
	s.post("/posts", "First", "Hello", http.StatusOK, "Hello")
	s.post("/posts", "Second", "", http.StatusOK, "Second")
	s.shows("/", "Second")
	s.shows("/posts/1", "No comments yet")
	s.post("/posts/1/comments", "", "<b>Nice</b>", http.StatusOK, "&lt;b&gt;Nice")
	s.post("/posts/2/comments", "", "Fine", http.StatusOK, "Fine")
	s.post("/posts/1", "Edited", "", http.StatusOK, "<h1>Edited")
	s.shows("/", "Edited")

	s.shows("/posts/2", "Fine")
	s.post("/posts/2/delete", "", "", http.StatusOK, "Edited")
	if !s.isGone("/posts/2") || strings.Contains(s.get("/").body, "Second") {
		s.Error("the deleted post still shows")
	}
	s.post("/posts", "", "No title", http.StatusBadRequest, "Title")
	s.post("/posts/2/comments", "", "Too late", http.StatusNotFound, "no such post")
}

func TestOnSQLite(t *testing.T) {
	s := start(t, config{})
	s.writeAndRead()
	s.shows("/posts/1", "Nice")
	s.post("/posts", "Third", "", http.StatusOK, "Third")
	if !s.get("/posts/1").hit {
		t.Error("a new post dropped another's page")
	}
}

func TestFollowsPostgreSQL(t *testing.T) {
	pg := pgtest.Start(t)
	for database, replicas := range map[string]int{"alone": 1, "shared": 2} {
		t.Run(database, func(t *testing.T) {
			pg.SQL("postgres", "CREATE DATABASE "+database)
			c := config{postgres: pg.URL(database)}
			if replicas > 1 {
				c.redis = "redis://" + redistest.Start(t).Addr()
			}
			var s site
			for range replicas {
				s = start(t, c)
			}
			s.writeAndRead()
			s.shows("/posts/1", "Nice")
			s.shows("/", "Edited")

			pg.SQL(database, "UPDATE posts SET title = 'From psql'")
			s.comesToShow("/", "From psql")
			s.comesToShow("/posts/1", "From psql")
			pg.SQL(database, "TRUNCATE comments")
			s.comesToShow("/posts/1", "No comments yet")
			pg.SQL(database, "DELETE FROM posts")
			redistest.Await(t, "the post to go", func() bool { return s.isGone("/posts/1") })
		})
	}
}

func TestRedisNeedsPostgreSQL(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = run(context.Background(), config{redis: "redis://" + listener.Addr().String()}, listener, nil)
	}
	if err == nil || !strings.Contains(err.Error(), "needs -postgres") {
		t.Errorf("got %v", err)
	}
}
