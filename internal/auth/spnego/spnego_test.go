package spnego

import (
	"bytes"
	"encoding/asn1"
	"reflect"
	"slices"
	"testing"
)

func TestIdentifiers(t *testing.T) {
	for mech, want := range map[Mech]string{
		SPNEGO: "1.3.6.1.5.5.2", NTLM: "1.3.6.1.4.1.311.2.2.10",
		Kerberos: "1.2.840.113554.1.2.2", MSKerberos: "1.2.840.48018.1.2.2",
	} {
		var oid asn1.ObjectIdentifier
		if _, err := asn1.Unmarshal(wrap([]byte(mech), tagOID), &oid); err != nil || oid.String() != want {
			t.Errorf("got %v, %v, want %s", oid, err, want)
		}
	}
}

func TestResponseMatchesTheStandardLibrary(t *testing.T) {
	type negTokenResp struct {
		State asn1.Enumerated `asn1:"explicit,tag:0"`
		Token []byte          `asn1:"explicit,tag:2"`
		MIC   []byte          `asn1:"explicit,tag:3"`
	}
	for _, size := range []int{1, 127, 128, 255, 256, 65535, 65536} {
		ours := Response{State: Incomplete, Token: make([]byte, size), MIC: []byte("mic")}
		want, err := asn1.MarshalWithParams(negTokenResp{1, ours.Token, ours.MIC}, "explicit,tag:1")
		if err != nil || !bytes.Equal(ours.Encode(), want) {
			t.Errorf("%d bytes: the encodings differ (%v)", size, err)
		}
		if got, err := ParseResponse(want); err != nil || !reflect.DeepEqual(got, ours) {
			t.Errorf("%d bytes: parsed differently (%v)", size, err)
		}
	}
}

func TestLongFormLengths(t *testing.T) {
	got, err := ParseResponse([]byte("\xa1\x84\x00\x00\x00\x08\x30\x81\x05\xa0\x03\x0a\x01\x00"))
	if err != nil || got.State != Completed {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTruncations(t *testing.T) {
	want := NewInit([]byte("token"), Kerberos, NTLM)
	first, later := want.Encode(), Response{Completed, NTLM, []byte("token"), []byte("mic")}.Encode()
	if got, err := ParseInit(first); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for n := range first {
		if _, err := ParseInit(first[:n]); err == nil {
			t.Errorf("accepted %d bytes of a first token", n)
		}
	}
	for n := range later {
		if _, err := ParseResponse(later[:n]); err == nil {
			t.Errorf("accepted %d bytes of a response", n)
		}
	}
}

func FuzzTokens(f *testing.F) {
	f.Add(Hint(MSKerberos, Kerberos, NTLM))
	f.Add(NewInit([]byte("token"), NTLM).Encode())
	f.Add(Response{Completed, NTLM, []byte("token"), []byte("mic")}.Encode())
	f.Fuzz(func(t *testing.T, token []byte) {
		if first, err := ParseInit(token); err == nil {
			again, err := ParseInit(first.Encode())
			if err != nil || !slices.Equal(again.Mechs, first.Mechs) || !bytes.Equal(again.Token, first.Token) {
				t.Fatalf("%+v came back as %+v, %v", first, again, err)
			}
		}
		if first, err := ParseResponse(token); err == nil {
			again, err := ParseResponse(first.Encode())
			if err != nil || !bytes.Equal(again.Encode(), first.Encode()) {
				t.Fatalf("%+v came back as %+v, %v", first, again, err)
			}
		}
	})
}
