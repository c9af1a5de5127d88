package gincache

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/gin-gonic/gin"
)

// contextField returns an accessor for an unexported field of [gin.Context]. gin has
// no other way to forget a query that it has parsed, or to run a chain again. Should
// a release of gin change the field, this panics as routes are set up.
func contextField[T any](name string) func(*gin.Context) *T {
	field, ok := reflect.TypeFor[gin.Context]().FieldByName(name)
	if !ok || field.Type != reflect.TypeFor[T]() || len(field.Index) != 1 {
		panic(fmt.Sprintf("gincache: gin %s is not supported: its Context has no field %s of type %v", gin.Version, name, reflect.TypeFor[T]()))
	}
	return func(c *gin.Context) *T { return (*T)(unsafe.Add(unsafe.Pointer(c), field.Offset)) }
}
