package redisstore_test

import (
	"errors"
	"testing"
	"time"

	"example.com/layercache/internal/redistest"
	"example.com/layercache/layered"
)

// Format 1, as the first release stored it.
const (
	//             epoch              sequence
	format1Head = "<1122334455667788> <05000000000000>"

	format1LeaseFields = "<05000000000001> <aaaaaaaaaaaaaaaa> <05000000000000> <1122334455667788> b719b5ac88b59f0c" // stamp, token, sequence, era, fingerprint

	// "LC1V", deadline, size; expiry; flags, TTL, load time, one tag; {"ID": 42, "Name": "Bakery"}; checksum
	format1Value = "4c4331 56 <1a000000000000> 00000000000063 " + format1LeaseFields +
		" <1a000000000000> 00 80c8ceb40d [01] 01 " + goldenTag + " bf624944182a644e616d656642616b657279ff <249d48da>"
	format1Absence = "4c4331 56 <1a000000000000> 00000000000047 " + format1LeaseFields + " <1a000000000000> 01 808ece1c [01] 00 <ebeffdf4>"

	// A bucket is the last tag that was invalidated in it, that tag's stamp, and a floor for the others.
	format1Bucket      = goldenTag + " <05000000000002> 00000000000000"
	format1OtherBucket = "0fe9000000000000 <05000000000003> 00000000000000"
	format1FloorBucket = "0fe9000000000000 <05000000000003> <05000000000002>"
	format1ClearBucket = "4000000000000000 <05000000000002> 00000000000000"
)

func TestReadsFormat1(t *testing.T) {
	for name, tc := range map[string]struct {
		bucket         string
		value, absence error
	}{
		"nothing invalidated":         {"", nil, layered.ErrNotFound},
		"its tag invalidated":         {format1Bucket, errUnexpectedLoad, layered.ErrNotFound},
		"another tag of its bucket":   {format1OtherBucket, nil, layered.ErrNotFound},
		"its tag, and then the other": {format1FloorBucket, errUnexpectedLoad, layered.ErrNotFound},
		"cleared":                     {format1ClearBucket, errUnexpectedLoad, errUnexpectedLoad},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, client := t.Context(), redistest.Start(t).Client(t)
			record := map[string]any{"head": unhex(t, format1Head)}
			if bucket := unhex(t, tc.bucket); bucket != "" {
				record["t"+bucket[:2]] = bucket
			}
			must(t, errors.Join(
				client.HSet(ctx, "lc:shop:%record", record).Err(),
				client.Set(ctx, "lc:shop:42", unhex(t, format1Value), time.Hour).Err(),
				client.Set(ctx, "lc:shop:404", unhex(t, format1Absence), time.Hour).Err(),
			))
			for range 2 { // the second finds the record imported and gone
				c := openWithoutDatabase(t, client)
				wantShop(t, c, 42, tc.value)
				wantShop(t, c, 404, tc.absence)
			}
			// Format 2 keeps what it has imported in the log's head.
			wantBytes(t, "the import", client.HGet(ctx, headKey, "former:shop").Val(), format1Head+tc.bucket)
		})
	}
}
