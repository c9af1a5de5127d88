package protocodec_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"example.com/layercache/contrib/protocodec"
	"example.com/layercache/layered"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
)

func ExampleNew() {
	apis, err := layered.New(layered.Options[string, *apipb.Api]{
		Name:  "apis",
		TTL:   time.Minute,
		Codec: protocodec.New[*apipb.Api](),
		Load:  func(_ context.Context, name string) (*apipb.Api, error) { return &apipb.Api{Name: name}, nil },
	})
	if err != nil {
		panic(err)
	}
	defer apis.Close()

	api, err := apis.Get(context.Background(), "shops")
	fmt.Println(api.GetName(), err)
	// Output: shops <nil>
}

func roundTrip[M proto.Message](t *testing.T, messages ...M) {
	t.Helper()
	codec := protocodec.New[M]()
	for _, m := range messages {
		data, err := codec.Marshal(m)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := codec.Unmarshal(data); err != nil || !proto.Equal(got, m) { // Equal tells nil from empty
			t.Errorf("got %v, %v, want %v", got, err, m)
		}
	}
}

func TestMessagesComeBack(t *testing.T) {
	unknown := &apipb.Api{Name: "a"}
	unknown.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, 0x01})
	roundTrip(t, nil, &apipb.Api{}, unknown)
	roundTrip(t, structpb.NewNumberValue(1.5))
	roundTrip(t, &descriptorpb.UninterpretedOption_NamePart{}) // lacks required fields

	extended := &descriptorpb.FeatureSet{}
	proto.SetExtension(extended, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: new(true)})
	roundTrip(t, extended)
}

func TestBadBytesAreAnError(t *testing.T) {
	for _, data := range [][]byte{nil, {2}, {0, 0}, {1, 0xff}} {
		if got, err := protocodec.New[*apipb.Api]().Unmarshal(data); err == nil || got != nil {
			t.Errorf("%v: got %v, %v", data, got, err)
		}
	}
}
