package admin

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"example.com/layercache/layered"
)

// A reach is the instances that an action affects.
type reach string

const (
	thisInstance  reach = "this instance only"
	everyInstance reach = "every instance"
)

// A target is what an action applies to. Only the fields that the action names are set.
type target struct {
	group    *layered.Group
	cache    layered.Member
	key, tag string
}

// An action is one thing that a POST can do.
type action struct {
	fields []string // that it needs, of cache, key and tag
	done   string   // says that it succeeded
	local  bool     // whether it stays on this instance even with a store
	run    func(context.Context, target) error
}

var actions = map[string]action{
	"delete": {fields: []string{"cache", "key"}, done: "Deleted the key",
		run: func(ctx context.Context, t target) error { return t.cache.Delete(ctx, t.key) }},
	"invalidate": {fields: []string{"tag"}, done: "Invalidated the tag",
		run: func(ctx context.Context, t target) error { return t.group.InvalidateTags(ctx, t.tag) }},
	"clear": {fields: []string{"cache"}, done: "Cleared the cache",
		run: func(ctx context.Context, t target) error { return t.cache.Clear(ctx) }},
	"disable": {fields: []string{"cache"}, done: "Switched the cache off", local: true,
		run: func(_ context.Context, t target) error { t.cache.SetEnabled(false); return nil }},
	"enable": {fields: []string{"cache"}, done: "Switched the cache on", local: true,
		run: func(_ context.Context, t target) error {
			if t.group.Stats().Disabled {
				return refuse(http.StatusConflict, "the whole group is switched off; switch that on first")
			}
			t.cache.SetEnabled(true)
			return nil
		}},
	"disable-group": {done: "Switched the group off", local: true,
		run: func(_ context.Context, t target) error { t.group.SetEnabled(false); return nil }},
	"enable-group": {done: "Switched the group on", local: true,
		run: func(_ context.Context, t target) error { t.group.SetEnabled(true); return nil }},
}

// A receipt says what an action did, and where.
type receipt struct {
	Done     string `json:"done"`
	Reach    reach  `json:"reach"`
	Instance text   `json:"instance"`
}

func (h *handler) hasStore() bool { return h.group.Stats().Store.Configured }

func (h *handler) reach(a action) reach {
	if a.local || !h.hasStore() {
		return thisInstance
	}
	return everyInstance
}

// act carries out the action that a form names.
func (h *handler) act(ctx context.Context, form url.Values) (receipt, error) {
	a, ok := actions[form.Get("action")]
	if !ok {
		return receipt{}, refuse(http.StatusBadRequest, `the field "action", in the query or a URL-encoded form, must be one of %s`,
			strings.Join(slices.Sorted(maps.Keys(actions)), ", "))
	}
	// A load balancer can send a form to another instance than the one that showed it.
	if meant := form.Get("instance"); meant != "" && text(meant) != toText(h.opts.Instance) && h.reach(a) == thisInstance {
		return receipt{}, refuse(http.StatusConflict, "nothing was changed: this was meant for instance %s, and reached %s", meant, toText(h.opts.Instance))
	}
	t, err := h.target(form, a.fields...)
	if err == nil {
		err = a.run(ctx, t)
	}
	return receipt{a.done, h.reach(a), toText(h.opts.Instance)}, err
}

// target reads some required fields of a form.
func (h *handler) target(form url.Values, fields ...string) (target, error) {
	t := target{group: h.group}
	for _, name := range fields {
		value, err := field(form, name)
		if err != nil {
			return t, err
		}
		switch name {
		case "key":
			t.key = value
		case "tag":
			t.tag = value
		case "cache":
			caches := h.group.Caches()
			i := slices.IndexFunc(caches, func(c layered.Member) bool { return c.Stats().Name == value })
			if i < 0 {
				return t, refuse(http.StatusNotFound, "the group has no cache named %s", toText(value))
			}
			t.cache = caches[i]
		}
	}
	return t, nil
}
