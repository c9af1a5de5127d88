package layered_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/layercache/layered"
)

func TestExpiryAndBackgroundRefreshLeaveDependentsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := open(t, options{Load: new(source).load, StaleWhileRevalidate: time.Minute})
		outer := open(t, options{Load: inner.Get, TTL: time.Hour})
		wantGet(t, outer, 1, 1)

		time.Sleep(time.Minute)
		wantGet(t, inner, 1, 1)
		synctest.Wait()
		wantGet(t, inner, 1, 2)
		wantGet(t, outer, 1, 1)

		time.Sleep(10 * time.Minute)
		wantGet(t, outer, 1, 1)
		must(t, inner.Delete(t.Context(), 1)) // although inner no longer holds the key
		wantGet(t, outer, 1, 3)
	})
}

func TestBackgroundRefreshTracksWhatItReadsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, which := open(t, options{TTL: time.Hour, Load: new(source).load}), new(source)
		outer := open(t, options{StaleWhileRevalidate: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
			key, _ := which.load(ctx, 0) // 1 at first, then 2, and so on
			return inner.Get(ctx, key)
		}})
		wantGet(t, outer, 0, 1)
		time.Sleep(time.Minute)
		wantGet(t, outer, 0, 1)
		synctest.Wait()
		must(t, inner.Delete(t.Context(), 1))
		wantGet(t, outer, 0, 2)
		must(t, inner.Delete(t.Context(), 2))
		wantGet(t, outer, 0, 3)
	})
}

func TestLoaderMayReadFromManyGoroutines(t *testing.T) {
	const reads = 20
	var leaked context.Context
	inner, builds := open(t, options{Load: new(source).load}), new(source)
	outer := open(t, options{Load: func(ctx context.Context, key int) (int, error) {
		var all sync.WaitGroup
		for key := range reads {
			all.Go(func() {
				layered.AddTags(ctx, "tag")
				_, _ = inner.Get(ctx, key)
			})
		}
		all.Wait()
		leaked = context.WithoutCancel(ctx)
		return builds.load(ctx, key)
	}})
	for key := range reads {
		wantGet(t, outer, 0, key+1)
		must(t, inner.Delete(t.Context(), key))
	}

	// A read with the context of a loader that has returned is an ordinary one.
	wantGet(t, outer, 0, reads+1)
	_, err := inner.Get(leaked, reads)
	must(t, err)
	must(t, inner.Delete(t.Context(), reads))
	wantGet(t, outer, 0, reads+1)
}

type (
	tenantKey struct{}
	secretKey struct{}
)

// A reusedContext changes its values after its request has ended, as a *gin.Context does.
type reusedContext struct {
	context.Context
	values map[any]int
}

func (c reusedContext) Value(key any) any {
	if value, ok := c.values[key]; ok {
		return value
	}
	return c.Context.Value(key)
}

func TestCarryCopiesChosenValuesBeforeTheReadReturns(t *testing.T) {
	reads := map[string]func(context.Context, *cache){
		"Get":     func(ctx context.Context, c *cache) { _, _ = c.Get(ctx, 1) },
		"GetMany": func(ctx context.Context, c *cache) { _, _ = c.GetMany(ctx, []int{1}) },
	}
	for kind, read := range reads {
		for _, load := range []string{"a refresh", "a load whose caller left"} {
			t.Run(kind+"/"+load, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := open(t, options{StaleWhileRevalidate: time.Hour, LoadContext: layered.Carry(tenantKey{}, "unset"),
						Load: func(ctx context.Context, _ int) (int, error) {
							time.Sleep(time.Second)
							if ctx.Value(secretKey{}) != nil || ctx.Value("unset") != nil || ctx.Err() != nil {
								t.Error("the loader got more than the tenant from its caller")
							}
							tenant, _ := ctx.Value(tenantKey{}).(int)
							return tenant, nil
						}})
					if load == "a refresh" {
						must(t, c.Set(t.Context(), 1, 0))
						time.Sleep(time.Minute)
					}
					ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
					defer cancel()
					request := reusedContext{ctx, map[any]int{tenantKey{}: 7, secretKey{}: 1}}
					read(request, c)
					request.values[tenantKey{}] = 8
					time.Sleep(2 * time.Second)
					wantGet(t, c, 1, 7)
				})
			})
		}
	}
}

// WithoutCancel passes on all of the outer loader's values, and Carry none of them.
func TestLoadContextDoesNotMixUpDependencies(t *testing.T) {
	for _, pass := range []func(context.Context) context.Context{context.WithoutCancel, layered.Carry()} {
		inner := open(t, options{Load: new(source).load})
		middle := open(t, options{Load: inner.Get, LoadContext: pass})
		outer := open(t, options{Load: middle.Get, LoadContext: pass})
		wantGet(t, outer, 1, 1)
		must(t, inner.Delete(t.Context(), 1))
		wantGet(t, middle, 1, 2)
		wantGet(t, outer, 1, 2)
	}
}
