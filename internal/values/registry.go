package values

import (
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// A signature names a concrete type in stored bytes. It is an index into basicTypes,
// or one of these bytes and what it takes.
const (
	sigPointer = 0x80 + iota // the element's signature
	sigSlice                 // the element's signature
	sigArray                 // the length, as a varint, and the element's signature
	sigMap                   // the key's signature and the element's
	sigNamed                 // 8 bytes that hash the type's name and fingerprint
)

// Bad bytes must not make the runtime build huge types, or any number of them, as it never frees one.
const (
	maxSignature  = 64
	maxArrayBytes = 64 << 10
	maxParsed     = 4096
)

// basicTypes is part of the stored format, so it may only grow at its end.
var basicTypes = append([]reflect.Type{reflect.TypeFor[any](), reflect.TypeFor[error]()}, typesOf(
	false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
	float32(0), float64(0), complex64(0), complex128(0), struct{}{},
	time.Time{}, time.Duration(0), time.Month(0), time.Weekday(0), time.UTC, json.Number(""), big.Int{},
)...)

// standardTypes need no call to Register. Unlike basicTypes, they may change with the Go version.
var standardTypes = typesOf(
	json.RawMessage{}, big.Rat{}, big.Float{}, url.URL{}, url.Values{}, http.Header{},
	net.IP{}, net.IPMask{}, net.IPNet{}, net.HardwareAddr{}, netip.Addr{}, netip.AddrPort{}, netip.Prefix{},
	sql.NullBool{}, sql.NullByte{}, sql.NullFloat64{}, sql.NullInt16{}, sql.NullInt32{}, sql.NullInt64{},
	sql.NullString{}, sql.NullTime{}, sql.RawBytes{},
	sql.Null[bool]{}, sql.Null[int]{}, sql.Null[int32]{}, sql.Null[int64]{}, sql.Null[float64]{},
	sql.Null[string]{}, sql.Null[time.Time]{}, sql.Null[[]byte]{},
)

// pgtypePackage has the types that pgx puts in dynamic rows. They are registered when first stored.
const pgtypePackage = "github.com/jackc/pgx/v5/pgtype"

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

// A concrete is the plan of a type that has been met inside an interface.
type concrete struct {
	*node
	all     []*node
	direct  bool // an interface holds the value itself, not a pointer to it
	isError bool
	known   atomic.Pointer[string] // its signature, once it has one
}

var registry struct {
	concretes  sync.Map     // reflect.Type → *concrete
	signatures sync.Map     // reflect.Type → string, for registered types
	types      sync.Map     // signature → *concrete
	parsed     atomic.Int32 // types and signatures that stored bytes have added
	standard   sync.Once
	mu         sync.Mutex // held while registering
}

func concreteOf(t reflect.Type) *concrete {
	c, ok := registry.concretes.Load(t)
	if !ok {
		zero := reflect.Zero(t).Interface()
		made := &concrete{direct: (*interfaceWords)(unsafe.Pointer(&zero)).data == nil}
		_, made.isError = zero.(error)
		made.node, made.all = newPlan(t, rules{drops: hasDropTag})
		c, _ = registry.concretes.LoadOrStore(t, made)
	}
	return c.(*concrete)
}

// isSentinel reports whether values of this type are shared rather than copied.
// That is so for unregistered errors, which errors.Is compares by identity.
func (c *concrete) isSentinel() bool {
	if !c.isError {
		return false
	}
	_, missing := signatureOf(c.typ)
	return missing != nil
}

// Register lets values of type t, and pointers to and collections of them, be stored inside interfaces.
func Register(t reflect.Type) {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	register(t)
}

func register(t reflect.Type) {
	if _, ok := registry.signatures.Load(t); ok || slices.Contains(basicTypes, t) {
		return
	}
	if isComposite(t) {
		if register(t.Elem()); t.Kind() == reflect.Map {
			register(t.Key())
		}
		return
	}
	c := concreteOf(t)
	hash := xxhash.Sum64String(t.PkgPath()+" "+t.String()) ^ planFingerprint(c.node)
	for taken := true; taken; hash++ { // types declared inside functions can have one name and shape
		signature := string(binary.LittleEndian.AppendUint64([]byte{sigNamed}, hash))
		if _, taken = registry.types.LoadOrStore(signature, c); !taken {
			registry.signatures.Store(t, signature)
		}
	}
	for _, wrapper := range oneofWrappers(c.all) {
		register(wrapper)
	}
}

// isComposite reports whether t is a pointer, slice, array or map with no name of its own.
func isComposite(t reflect.Type) bool {
	return t.Name() == "" && slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind())
}

func registerStandardTypes() {
	registry.standard.Do(func() {
		for _, t := range standardTypes {
			Register(t)
		}
	})
}

// signature returns the type's signature, or says why it has none.
func (c *concrete) signature() (string, *loss) {
	if known := c.known.Load(); known != nil {
		return *known, nil
	}
	registerStandardTypes()
	signature, missing := signatureOf(c.typ)
	switch {
	case missing != nil && !isComposite(missing):
		return "", &loss{problem: fmt.Sprintf("holds a %s, which is not registered", c.typ),
			remedy: fmt.Sprintf("call layered.Register[%s]() at start-up, or %s", missing, leaveOut)}
	case missing != nil || len(signature) > maxSignature:
		return "", &loss{problem: fmt.Sprintf("holds a %s, which is too large a type", c.typ), remedy: "give the type a name, and pass that to layered.Register"}
	}
	registry.types.Store(signature, c)
	c.known.Store(&signature)
	return signature, nil
}

// signatureOf returns t's signature, or else the part of t that has none.
func signatureOf(t reflect.Type) (signature string, missing reflect.Type) {
	if i := slices.Index(basicTypes, t); i >= 0 {
		return string([]byte{byte(i)}), nil
	}
	if t.PkgPath() == pgtypePackage {
		Register(t)
	}
	if s, ok := registry.signatures.Load(t); ok {
		return s.(string), nil
	}
	var head []byte
	switch {
	case !isComposite(t), t.Kind() == reflect.Array && !fitsArray(uint64(t.Len()), t.Elem()):
		return "", t
	case t.Kind() == reflect.Pointer:
		head = []byte{sigPointer}
	case t.Kind() == reflect.Slice:
		head = []byte{sigSlice}
	case t.Kind() == reflect.Array:
		head = binary.AppendUvarint([]byte{sigArray}, uint64(t.Len()))
	default:
		if signature, missing = signatureOf(t.Key()); missing != nil {
			return "", missing
		}
		head = append([]byte{sigMap}, signature...)
	}
	signature, missing = signatureOf(t.Elem())
	return string(head) + signature, missing
}

func fitsArray(count uint64, elem reflect.Type) bool {
	return count <= maxArrayBytes/uint64(max(elem.Size(), uintptr(concreteOf(elem).least)))
}

// concreteBySignature returns the type that has this signature, or nil. Like a decoder, it may panic instead.
func concreteBySignature(signature string) *concrete {
	if c, ok := registry.types.Load(signature); ok {
		return c.(*concrete)
	}
	if len(signature) > maxSignature || registry.parsed.Load() >= maxParsed {
		return nil
	}
	registerStandardTypes()
	d := decoder{data: []byte(signature)}
	t := parseSignature(&d)
	if t == nil || t.Kind() == reflect.Interface || d.pos != len(signature) {
		return nil
	}
	registry.parsed.Add(1)
	registry.types.Store(strings.Clone(signature), concreteOf(t))
	return concreteOf(t)
}

// parseSignature reads one type. It panics on one that is not registered.
func parseSignature(d *decoder) (t reflect.Type) {
	switch head := d.take(1)[0]; head {
	case sigPointer:
		t = reflect.PointerTo(parseSignature(d))
	case sigSlice:
		t = reflect.SliceOf(parseSignature(d))
	case sigArray:
		count, elem := d.uint(), parseSignature(d)
		d.require(fitsArray(count, elem))
		t = reflect.ArrayOf(int(count), elem)
	case sigMap:
		key := parseSignature(d)
		d.require(key.Comparable())
		t = reflect.MapOf(key, parseSignature(d))
	case sigNamed:
		c, ok := registry.types.Load(string([]byte{sigNamed}) + string(d.take(8)))
		if !ok {
			panic(errUnknownType)
		}
		return c.(*concrete).typ
	default:
		d.require(int(head) < len(basicTypes))
		return basicTypes[head]
	}
	if _, old := registry.concretes.Load(t); !old {
		registry.parsed.Add(1)
		concreteOf(t)
	}
	return t
}
