package gormcache

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"example.com/layercache/contrib/gormcache/internal/sqltext"
	"example.com/layercache/layered"
)

const (
	// maxRowsMarked is how many tags a transaction marks before its further statements stand for their tables.
	maxRowsMarked = 10_000

	// A write whose outcome is unknown is invalidated again after firstRepeat, and after four times as
	// long each time until lastRepeat. That outlasts MySQL's default wait for a lock.
	firstRepeat = 250 * time.Millisecond
	lastRepeat  = 64 * time.Second
)

// A transaction is the marks of one database transaction. They stand from its first write until it has ended.
type transaction struct {
	*database
	rollback func(cause error)

	mu      sync.Mutex
	update  *update // nil until the first mark
	marked  map[string]bool
	owed    []string // tags to mark only if it commits
	altered bool     // it has run DDL
	settled bool     // it is being committed or rolled back, or has been
	cause   error    // why the plugin rolled it back
}

func (d *database) newTransaction(rollback func(cause error)) *transaction {
	return &transaction{database: d, rollback: rollback}
}

// tagsOf notes a statement of the transaction, and returns the tags to mark for it.
func (t *transaction) tagsOf(statement tagger) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if statement.Kind == sqltext.Command && !t.settled {
		t.altered = true
	}
	return statement.written(min(maxRowsWritten, maxRowsMarked-len(t.marked)))
}

// mark marks tags for a statement that has ctx. If that fails, it rolls the transaction back.
func (t *transaction) mark(ctx context.Context, tags []string) error {
	err := t.place(tags)
	if err == nil || t.tolerates(err) {
		err = t.joinUpdate(ctx, tags)
	}
	if err == nil || t.tolerates(err) {
		return nil
	}
	err = fmt.Errorf("gormcache: the write was rolled back: %w", err)
	t.abort(err)
	return err
}

func (t *transaction) tolerates(err error) bool {
	return t.storeOptional && errors.Is(err, layered.ErrUnavailable)
}

// place marks those of tags that are new to the transaction.
func (t *transaction) place(tags []string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.settled {
		return cmp.Or(t.cause, sql.ErrTxDone)
	}
	fresh := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return t.marked[tag] })
	if len(fresh) == 0 {
		return nil
	}
	if t.update == nil {
		t.update, t.marked = openUpdate(t.lapsed), map[string]bool{}
	}
	for _, tag := range fresh {
		t.marked[tag] = true
	}
	return t.group.InvalidateTags(t.update.ctx, fresh...)
}

// joinUpdate also marks tags in the caller's Update, if ctx is in one, so that its reads see its
// writes. The transaction needs its own marks all the same, as it may outlive that Update.
func (t *transaction) joinUpdate(ctx context.Context, tags []string) error {
	ctx = context.WithValue(ctx, t, nil) // makes it safe to compare
	return layered.Update(ctx, func(inner context.Context) error {
		if inner != ctx { // only the outermost Update makes a context
			return nil
		}
		return t.group.InvalidateTags(ctx, tags...)
	})
}

// lapsed is called shortly before marks that could not be renewed lapse.
func (t *transaction) lapsed(cause error) {
	if !t.storeOptional {
		t.abort(fmt.Errorf("gormcache: the transaction was rolled back: %w", cause))
	}
}

// abort rolls the transaction back and lifts its marks, unless it is ending already.
func (t *transaction) abort(cause error) {
	t.mu.Lock()
	late := t.settled
	if !late {
		t.settled, t.cause = true, cause
	}
	t.mu.Unlock()
	if !late {
		t.rollback(cause)
		t.lift(false)
	}
}

// settle claims the right to end the transaction. If that is taken, it returns why it was rolled back, or sql.ErrTxDone.
func (t *transaction) settle() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.settled {
		return cmp.Or(t.cause, sql.ErrTxDone)
	}
	t.settled = true
	return nil
}

func (t *transaction) markAtCommit(tags []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.owed = slices.Compact(slices.Sorted(slices.Values(append(t.owed, tags...))))
}

// settleToCommit is settle, but first marks what is owed, and rolls back if the marks are lapsing.
func (t *transaction) settleToCommit(ctx context.Context) error {
	t.mu.Lock()
	owed := t.owed
	t.owed = nil
	t.mu.Unlock()
	if len(owed) > 0 {
		if err := t.mark(ctx, owed); err != nil {
			return err
		}
	}
	if t.hasMarked() && t.update.ctx.Err() != nil {
		t.lapsed(context.Cause(t.update.ctx))
	}
	return t.settle()
}

// lift lifts the marks of a settled transaction. With inDoubt, the server may yet commit it.
func (t *transaction) lift(inDoubt bool) {
	if t.altered {
		t.schema.latest.Store(t.schema.latest.Load().outdated())
	}
	if t.update == nil {
		return
	}
	t.update.end()
	if inDoubt {
		t.repeat(slices.Collect(maps.Keys(t.marked)), firstRepeat)
	}
}

func (p *plugin) repeat(tags []string, after time.Duration) {
	time.AfterFunc(after, func() {
		if err := p.group.InvalidateTags(context.Background(), tags...); after < lastRepeat && !errors.Is(err, layered.ErrClosed) {
			p.repeat(tags, 4*after)
		}
	})
}

func (t *transaction) hasMarked() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.update != nil
}

func (t *transaction) ranDDL() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.altered
}

// connectionFailed reports whether err may be a lost answer rather than the server's refusal.
func connectionFailed(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		err.Error() == "invalid connection" // the MySQL driver's, which this package does not import
}

// An update is a call of [layered.Update] that is held open.
type update struct {
	ctx context.Context
	end func() // returns once the marks are lifted; may be called again
}

// openUpdate begins an Update. It calls lapsed, on another goroutine, if Update cancels its context before end.
func openUpdate(lapsed func(cause error)) *update {
	opened, ending, ended := make(chan context.Context), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		_ = layered.Update(context.Background(), func(ctx context.Context) error {
			defer context.AfterFunc(ctx, func() { lapsed(context.Cause(ctx)) })()
			opened <- ctx
			<-ending
			return nil
		})
	}()
	return &update{ctx: <-opened, end: sync.OnceFunc(func() {
		close(ending)
		<-ended
	})}
}
