package values

import (
	"reflect"
	"unsafe"
)

// An op says how the values of one type are handled.
type op uint8

const (
	opBool op = iota
	opInt
	opUint
	opFloat
	opString
	opTime
	opLocation // *time.Location
	opBigInt
	opHandle // unique.Handle[string]
	opLock   // comes back as its zero value
	opStruct
	opArray
	opPointer
	opSlice
	opMap
	opInterface
	opOwn    // stored by its own methods where they are exact; elem is its structure
	opOpaque // never stored, and copied only by assignment
)

// A trait is something that a type has if any of its parts has it.
type trait uint16

const (
	mutable     trait = 1 << iota // a plain copy would share memory that can be edited
	recursive                     // a type that leads back to itself
	dynamic                       // an interface
	polymorphic                   // an interface with methods
	linked                        // a pointer, other than to a big.Int
	secretive                     // an unexported pointer or interface, whose identity may matter
	live                          // a func, a channel or another part of this process
	partial                       // a field that is left out, or a lock
	unstorable                    // an opOpaque; a type's own methods stop this trait

	open = recursive | dynamic // values may hold cycles, or be of any depth
)

// A node is one type in a plan. It never changes once the plan is complete.
type node struct {
	op     op
	traits trait
	// tracked is set on references whose identity is kept, so that sharing and
	// cycles survive, and on the structs that such references can point to.
	tracked bool
	// resource is set on a pointer to something like a *sql.DB, which is
	// shared, because a copy would not work.
	resource bool
	// listElement is set on a struct whose package may compare pointers to it; see [isListElement].
	listElement bool

	layout
	least int // the fewest bytes that encode a value; never 0
	len   int // of an array

	key, elem *node
	fields    []field // that are kept
	deep      []field // those of fields that are mutable
	dropped   []field // that come back as zero values

	form  *form  // of an opOwn
	stamp uint32 // of an opOwn: identifies elem's layout and module versions

	common *commonMap // of an opMap, or nil
}

// A layout is what is needed to handle a type's memory.
type layout struct {
	typ           reflect.Type
	id, pointerID unsafe.Pointer // the runtime's descriptors of typ and of a pointer to it
	size          uintptr
}

func layoutOf(t reflect.Type) layout {
	return layout{t, reflect.ValueOf(t).UnsafePointer(), reflect.ValueOf(reflect.PointerTo(t)).UnsafePointer(), t.Size()}
}

type field struct {
	*node
	offset uintptr
	name   string
	owner  string // the package of an unexported field, else ""
}

func (n *node) has(t trait) bool { return n.traits&t != 0 }
func (n *node) isByte() bool     { return n.op == opUint && n.size == 1 }
func (n *node) isNumber() bool   { return n.op <= opFloat }
