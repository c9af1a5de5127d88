package values

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// ErrInexact matches the error for a value that cannot be kept exactly.
var ErrInexact = errors.New("the value cannot be kept exactly")

// A loss is a part of one value that would not come back as it is. It names
// fields and types, but never data, as it is logged.
type loss struct {
	path            []string // innermost step first
	problem, remedy string
}

func (l *loss) Unwrap() error { return ErrInexact }

func (l *loss) Error() string {
	const maxSteps = 16
	steps := slices.Clone(l.path)
	if slices.Reverse(steps); len(steps) > maxSteps {
		steps = slices.Replace(steps, maxSteps/2, len(steps)-maxSteps/2, "…")
	}
	return fmt.Sprintf("%v: V%s %s: %s", ErrInexact, strings.Join(steps, ""), l.problem, l.remedy)
}

// under adds the step that led to the loss, such as ".Name" or "[]".
func (l *loss) under(step string) *loss {
	l.path = append(l.path, step)
	return l
}

const leaveOut = `leave the field out with the tag cbor:"-" or with layered.Without, or set a Codec of your own`

// An obstacle is a field that keeps a type from being stored.
type obstacle struct {
	path   string
	parent reflect.Type // nil if the obstacle is the whole of V
	field  field
}

// refusal returns an error that names every field of root that can never be stored, with
// the option that leaves them out. all is the whole plan.
func refusal(root *node, all []*node, stored bool) error {
	obstacles := findObstacles(obstacle{path: "V", field: field{node: root}}, map[*node]bool{})
	var problems, names, remedies []string
	for _, o := range obstacles {
		problems = append(problems, fmt.Sprintf("%s (%s)", o.path, o.field.culprit(map[*node]bool{})))
		if o.parent != nil && !slices.Contains(names, o.nameAmong(all)) {
			names = append(names, o.nameAmong(all))
		}
	}
	if len(names) > 0 {
		remedies = append(remedies, fmt.Sprintf(`set Codec: layered.Without[%s](%s), or tag such fields cbor:"-", to get them back as zero values`,
			root.typ, strings.Join(names, ", ")))
	}
	if slices.ContainsFunc(all, func(n *node) bool { return isMessage(n.typ) }) {
		remedies = append(remedies, "use contrib/protocodec for a protobuf message")
	}
	if !stored {
		remedies = append(remedies, "set Clone, which is all that a cache with no Store needs")
	}
	return fmt.Errorf("value type %s: cannot store %s: %s", root.typ, strings.Join(problems, ", "),
		strings.Join(append(remedies, "set a Codec of your own"), "; or "))
}

// findObstacles narrows o down to the fields to blame. It stops at unexported fields and
// at standard structs, since leaving out some of their insides would break them.
func findObstacles(o obstacle, seen map[*node]bool) (found []obstacle) {
	n, path := o.field.node, o.path
	for passed := map[*node]bool{}; n.elem != nil && n.elem.has(unstorable) && !passed[n]; n = n.elem {
		if passed[n] = true; n.op != opPointer {
			path += "[]"
		}
	}
	if n.op != opStruct || o.field.owner != "" || isStandard(n.typ) {
		return []obstacle{o}
	}
	if seen[n] {
		return nil
	}
	seen[n] = true
	for _, f := range n.fields {
		if f.has(unstorable) && (f.owner == "" || f.blames(seen)) {
			found = append(found, findObstacles(obstacle{path + "." + f.name, n.typ, f}, seen)...)
		}
	}
	return found
}

// blames reports whether n is unstorable for a reason of its own, rather than only
// because it leads back to a struct whose obstacles are being listed.
func (n *node) blames(listed map[*node]bool) bool {
	seen := map[*node]bool{}
	for other := range listed {
		seen[other] = true
	}
	return n.culprit(seen) != ""
}

// culprit describes the first part of n, outside seen, that cannot be stored.
func (n *node) culprit(seen map[*node]bool) (found string) {
	switch {
	case seen[n] || !n.has(unstorable):
		return ""
	case n.op == opOpaque:
		return n.typ.String()
	case n.op == opMap && n.key.op == opPointer:
		return "a map keyed by pointers"
	}
	seen[n] = true
	for _, part := range n.parts() {
		found = cmp.Or(found, part.culprit(seen))
	}
	return found
}

// nameAmong returns the quoted name that Without takes for o. That is the bare name of the
// field, unless it would also match a field that can be stored.
func (o obstacle) nameAmong(all []*node) string {
	innocent := func(f field) bool { return f.name == o.field.name && !f.has(unstorable) }
	if slices.ContainsFunc(all, func(n *node) bool { return slices.ContainsFunc(n.structure().fields, innocent) }) {
		return strconv.Quote(qualify(o.parent, o.field.name))
	}
	return strconv.Quote(o.field.name)
}

// qualify returns a name such as "User.config", without any type arguments.
func qualify(parent reflect.Type, field string) string {
	name, _, _ := strings.Cut(parent.Name(), "[")
	return name + "." + field
}
