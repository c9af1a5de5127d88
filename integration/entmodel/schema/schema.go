// Package schema describes the entities from which Ent generates package entmodel.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/edge"
	"entgo.io/ent/schema/field"
)

// A User has a field that JSON omits, and an edge to other users and back.
type User struct{ ent.Schema }

// Fields implements [ent.Interface].
func (User) Fields() []ent.Field {
	return []ent.Field{field.String("password").Sensitive(), field.Time("joined")}
}

// Edges implements [ent.Interface].
func (User) Edges() []ent.Edge {
	return []ent.Edge{edge.To("reports", User.Type).From("manager").Unique()}
}
