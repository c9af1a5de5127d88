package integration

import (
	"database/sql"
	"testing"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"example.com/layercache/contrib/protocodec"
	ent "example.com/layercache/integration/entmodel"
	"example.com/layercache/integration/entmodel/user"
	"example.com/layercache/layered"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	_ "modernc.org/sqlite"
)

func TestTypeEntEntity(t *testing.T) {
	db := orPanic(sql.Open("sqlite", "file:"+t.TempDir()+"/ent.db?_pragma=foreign_keys(1)"))
	client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.SQLite, db)))
	t.Cleanup(func() { client.Close() })
	orPanic(0, client.Schema.Create(t.Context()))
	boss := client.User.Create().SetPassword("a").SetJoined(rowTime).SaveX(t.Context())
	client.User.Create().SetPassword("b").SetJoined(rowTime).SetManager(boss).ExecX(t.Context())

	refusesValueType[*ent.User](t, "V.config", `layered.Without[*entmodel.User]("config")`)

	options := layered.Options[int, *ent.User]{
		Codec: layered.Without[*ent.User]("config"),
	}
	typeCase[int, *ent.User]{
		options: options,
		value: func() *ent.User {
			return client.User.Query().Where(user.ID(boss.ID)).WithReports().OnlyX(t.Context())
		},
		edit: func(u *ent.User) { u.Edges.Reports[0].Password = "edited" },
		equal: func(got, want *ent.User) bool {
			reports, err := got.Edges.ReportsOrErr()
			_, managerErr := got.Edges.ManagerOrErr()
			return err == nil && ent.IsNotLoaded(managerErr) && got.String() == want.String() && got.Password == want.Password &&
				reports[0].Password == want.Edges.Reports[0].Password && reports[0].Edges.Manager == got &&
				client.User.UpdateOneID(got.ID).SetJoined(got.Joined).Exec(t.Context()) == nil
		},
	}.run(t)
}

func TestTypeProtobufMessage(t *testing.T) {
	c := typeCase[int64, *apipb.Api]{
		value: func() *apipb.Api { return &apipb.Api{Name: "shops", Methods: []*apipb.Method{{Name: "Get"}}} },
		edit:  func(m *apipb.Api) { m.Methods[0].Name = "edited" },
		equal: func(a, b *apipb.Api) bool { return proto.Equal(a, b) },
	}
	t.Run("default", c.run)
	c.options.Codec = protocodec.New[*apipb.Api]()
	t.Run("protocodec", c.run)
	c.options.Clone = proto.CloneOf[*apipb.Api]
	t.Run("protocodec and Clone", c.run)
}

func TestTypeProtobufMessageWithExtensions(t *testing.T) {
	refusesValueType[*descriptorpb.FieldOptions](t, "contrib/protocodec")
	typeCase[int, *descriptorpb.FieldOptions]{
		options: layered.Options[int, *descriptorpb.FieldOptions]{Codec: protocodec.New[*descriptorpb.FieldOptions]()},
		value:   func() *descriptorpb.FieldOptions { return &descriptorpb.FieldOptions{Packed: new(true)} },
		edit:    func(m *descriptorpb.FieldOptions) { *m.Packed = false },
		equal:   func(a, b *descriptorpb.FieldOptions) bool { return proto.Equal(a, b) },
	}.run(t)
}

func TestTypeProtobufFields(t *testing.T) {
	type Event struct {
		At      *timestamppb.Timestamp
		Details *structpb.Struct
	}
	typeCase[int, Event]{
		value: func() Event {
			e := Event{timestamppb.New(rowTime), orPanic(structpb.NewStruct(map[string]any{"a": []any{1.5, "b", nil}}))}
			orPanic(proto.Marshal(e.At)) // fills in the message's bookkeeping
			return e
		},
		edit:  func(e Event) { e.At.Seconds++; e.Details.Fields["a"].GetListValue().Values[0] = nil },
		equal: func(a, b Event) bool { return proto.Equal(a.At, b.At) && proto.Equal(a.Details, b.Details) },
	}.run(t)
}
