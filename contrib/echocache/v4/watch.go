package echocache

import (
	"reflect"

	"github.com/labstack/echo/v4"
)

// A watchedContext notes an error that is handled on the spot and not returned, as
// echo's Recover does with a panic. After part of a page, nothing else shows it.
type watchedContext struct {
	echo.Context
	handled *error
}

func (c *watchedContext) Error(err error) {
	*c.handled = err
	c.Context.Error(err)
}

var echosOwn = reflect.TypeOf(echo.New().AcquireContext())

// watch returns a context to use for c, whose Error also sets handled, and a function to
// call when done with it. It returns nil if there can be none.
//
// Handlers assert the type of an application's own context, so that cannot be wrapped.
// The echo.Context that it embeds is wrapped instead.
func watch(c echo.Context, handled *error) (watched echo.Context, undo func()) {
	if reflect.TypeOf(c) == echosOwn {
		if c.Path() == "" {
			return nil, nil // routing may be still to come, and the router asserts this type
		}
		return &watchedContext{c, handled}, func() {}
	}

	own := reflect.ValueOf(c)
	if own.Kind() == reflect.Struct { // only a copy of it can be changed
		own = reflect.New(own.Type()).Elem()
		own.Set(reflect.ValueOf(c))
	}
	field := embeddedContext(reflect.Indirect(own))
	if field == nil {
		return nil, nil
	}
	embedded := *field
	inner, undoInner := watch(embedded, handled)
	if inner == nil {
		return nil, nil
	}
	*field = inner
	return own.Interface().(echo.Context), func() {
		*field = embedded
		undoInner()
	}
}

// embeddedContext returns the address of the echo.Context that a struct embeds, or nil.
func embeddedContext(own reflect.Value) *echo.Context {
	if own.Kind() != reflect.Struct {
		return nil
	}
	declared, ok := own.Type().FieldByName("Context")
	if !ok || !declared.Anonymous {
		return nil
	}
	field, err := own.FieldByIndexErr(declared.Index)
	if err != nil || !field.CanSet() {
		return nil
	}
	address, _ := field.Addr().Interface().(*echo.Context)
	return address
}
