package app_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"modernc.org/sqlite"

	"example.com/layercache/examples/shop/app"
	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

func TestFailedInvalidationRollsBack(t *testing.T) {
	t.Parallel()
	db, _ := createDB(t)
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr())
	a := start(t, db, proxy.Addr())
	wantName(t, "the writer", a, "Shop 7")

	proxy.Refuse()
	if _, err := a.RenameShop(t.Context(), 7, "Lost"); !errors.Is(err, layered.ErrUnavailable) {
		t.Errorf("RenameShop without Redis: %v, want ErrUnavailable", err)
	}
	if shop, err := (app.Repository{DB: db}).Shop(t.Context(), 7); err != nil || shop.Name != "Shop 7" {
		t.Errorf("the database has %+v, %v; want the old row", shop, err)
	}
	wantName(t, "the writer", a, "Shop 7")

	proxy.Heal()
	redistest.Await(t, "a write to succeed", func() bool {
		_, err := a.RenameShop(t.Context(), 7, "Kept")
		return err == nil
	})
	wantName(t, "the writer", a, "Kept")
}

// A hookedDB calls beforeCommit from inside SQLite, when a commit is not yet visible.
type hookedDB struct {
	*sql.DB
	writer *sql.Conn
}

func hookCommits(t *testing.T, db *sql.DB, beforeCommit func()) hookedDB {
	t.Helper()
	conn, err := db.Conn(t.Context())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.Raw(func(driver any) error {
		driver.(sqlite.HookRegisterer).RegisterCommitHook(func() int32 {
			beforeCommit()
			return 0
		})
		return nil
	}))
	return hookedDB{db, conn}
}

func (h hookedDB) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	return h.writer.BeginTx(ctx, opts)
}

func TestReadBeforeCommitIsNotKept(t *testing.T) {
	t.Parallel()
	db, _ := createDB(t)
	addr := redistest.Start(t).Addr()
	committing, proceed := make(chan struct{}), make(chan struct{})
	writer := start(t, hookCommits(t, db, func() { close(committing); <-proceed }), addr)
	reader := start(t, db, addr)
	wantName(t, "the writer", writer, "Shop 7")

	renamed := make(chan error)
	go func() {
		_, err := writer.RenameShop(t.Context(), 7, "New")
		renamed <- err
	}()
	select {
	case <-committing:
	case err := <-renamed:
		t.Fatalf("RenameShop ended without a commit: %v", err)
	}
	for _, a := range []*app.App{writer, reader} {
		shop, err := a.Shop(t.Context(), 7)
		if err != nil || shop.Name != "Shop 7" {
			t.Errorf("before the commit: %+v, %v; want the old row", shop, err)
		}
		if _, kept, _ := a.Shops.GetIfPresent(t.Context(), 7); kept {
			t.Error("a read between the invalidation and the commit was kept")
		}
	}
	close(proceed)
	must(t, <-renamed)

	wantName(t, "the writer", writer, "New")
	wantName(t, "the reader", reader, "New")
	wantName(t, "a new instance", start(t, db, addr), "New")
}

func TestWriterKilledAfterCommit(t *testing.T) {
	if path := os.Getenv("SHOP_TEST_DB"); path != "" {
		beDoomedWriter(t, path, os.Getenv("SHOP_TEST_REDIS"))
		return
	}
	t.Parallel()
	db, path := createDB(t)
	addr := redistest.Start(t).Addr()
	reader := start(t, db, addr)
	wantName(t, "the reader", reader, "Shop 7")

	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), "SHOP_TEST_DB="+path, "SHOP_TEST_REDIS="+addr)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	child, lines := redistest.Spawn(t, cmd), bufio.NewScanner(stdout)
	expect := func(want string) {
		t.Helper()
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("the child said %q, want %q", lines.Text(), want)
		}
	}

	// This read would refill both tiers with the old row, with nobody left to drop it.
	expect("invalidated")
	redistest.Await(t, "the invalidation", func() bool { return reader.Shops.Stats().Invalidations.Received > 0 })
	wantName(t, "the reader, before the commit,", reader, "Shop 7")
	fmt.Fprintln(stdin)
	expect("committed")
	child.Kill()

	wantName(t, "the reader", reader, "New")
	wantName(t, "a new instance", start(t, db, addr), "New")
	redistest.Await(t, "the mark to lapse", func() bool {
		if name := nameOf(t, reader); name != "New" {
			t.Fatalf("the reader went back to %q", name)
		}
		_, kept, _ := reader.Shops.GetIfPresent(t.Context(), 7)
		return kept
	})
}

// beDoomedWriter commits a rename, and waits to be killed before its marks are
// lifted, which only the outermost Update does.
func beDoomedWriter(t *testing.T, path, addr string) {
	stdin := bufio.NewScanner(os.Stdin)
	pauseAt := func(step string) {
		fmt.Println(step)
		stdin.Scan()
	}
	a := start(t, hookCommits(t, openDB(t, path), func() { pauseAt("invalidated") }), addr)
	must(t, layered.Update(t.Context(), func(ctx context.Context) error {
		if _, err := a.RenameShop(ctx, 7, "New"); err != nil {
			return err
		}
		pauseAt("committed")
		return nil
	}))
}
