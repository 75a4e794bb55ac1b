package secdesc

import (
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/smbdgw/smbdgw/internal/fscc"
)

var (
	alice = NewSID(5, 21, 1, 2, 3, 1000)
	bob   = NewSID(5, 21, 1, 2, 3, 1001)
	token = &Token{User: alice, Group: Users, Groups: []SID{Everyone}}
)

// sample is O:SY G:BU D:(A;OICI;FA;;;WD), laid out by the tables of MS-DTYP 2.4.6.
var sample, _ = hex.DecodeString("01000480" + "14000000" + "20000000" + "00000000" + "30000000" +
	"010100000000000512000000" + "01020000000000052000000021020000" +
	"02001c0001000000" + "00031400ff011f00" + "010100000000000100000000")

func TestWireForm(t *testing.T) {
	want := &Descriptor{Control: DACLPresent, Owner: System, Group: Users,
		DACL: NewACL(ACE{Flags: inheritFlags, Mask: fscc.FileAll, SID: Everyone})}
	got, err := Parse(sample)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if b := want.Append([]byte("prefix")); !slices.Equal(b[len("prefix"):], sample) {
		t.Errorf("encoded as %x", b)
	}
	for n := range len(sample) {
		if _, err := Parse(sample[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("cut to %d bytes: %v", n, err)
		}
	}
	if got := alice.String(); got != "S-1-5-21-1-2-3-1000" {
		t.Errorf("SID prints as %s", got)
	}
	for text, want := range map[string]SID{alice.String(): alice, "S-1-1-0": Everyone, "S-1-": "", "5-11": "", "S-1-5-x": ""} {
		if got, ok := SIDOf(text); got != want || ok != (want != "") {
			t.Errorf("SIDOf(%q) = %v, %v", text, got, ok)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add((&Descriptor{Owner: bob, SACL: NewACL(ACE{Type: 17, Opaque: "labl"}, ACE{Type: Audit, SID: CreatorOwner})}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		d, err := Parse(b)
		if err != nil {
			return
		}
		again, err := Parse(d.Append(nil))
		if err != nil || !reflect.DeepEqual(d, again) {
			t.Fatalf("%+v came back as %+v, %v", d, again, err)
		}
		if child, err := d.Inherit(token, true); err == nil {
			if _, err := Parse(child.Append(nil)); err != nil || child.Rights(token)&^fscc.FileAll != 0 {
				t.Fatalf("bad child %+v: %v", child, err)
			}
		}
	})
}

func TestRights(t *testing.T) {
	for name, c := range map[string]struct {
		owner SID
		dacl  *ACL
		want  fscc.Access
	}{
		"no list":            {bob, nil, fscc.FileAll},
		"empty list":         {bob, NewACL(), 0},
		"owner":              {alice, NewACL(ACE{Type: Deny, Mask: fscc.FileAll, SID: alice}), fscc.ReadControl | fscc.WriteDAC},
		"by group":           {bob, NewACL(ACE{Mask: 1, SID: Users}, ACE{Mask: 2, SID: Everyone}, ACE{Mask: 4, SID: bob}), 3},
		"deny first":         {bob, NewACL(ACE{Type: Deny, Mask: 1, SID: alice}, ACE{Mask: 3, SID: alice}), 2},
		"deny too late":      {bob, NewACL(ACE{Mask: 3, SID: alice}, ACE{Type: Deny, Mask: 1, SID: alice}), 3},
		"inherit only":       {bob, NewACL(ACE{Flags: InheritOnly, Mask: 1, SID: alice}), 0},
		"owner rights":       {alice, NewACL(ACE{Mask: 1, SID: OwnerRights}), 1},
		"not the owner":      {bob, NewACL(ACE{Mask: 1, SID: OwnerRights}), 0},
		"owner rights: deny": {alice, NewACL(ACE{Type: Deny, Mask: 1, SID: OwnerRights}, ACE{Mask: 3, SID: alice}), 2},
	} {
		if got := (&Descriptor{Owner: c.owner, DACL: c.dacl}).Rights(token); got != c.want {
			t.Errorf("%s: rights %#x, want %#x", name, got, c.want)
		}
	}
}

func TestInherit(t *testing.T) {
	fallback := []ACE{{Mask: fscc.FileAll, SID: alice}, {Mask: fscc.FileAll, SID: System}}
	bobs := func(flags ACEFlags) []ACE { return []ACE{{Flags: flags, Mask: 1, SID: bob}} }
	creator := []ACE{{Flags: inheritFlags | InheritOnly, Mask: fscc.GenericRead, SID: CreatorOwner}}
	resolved := ACE{Mask: fscc.FileRead, SID: alice}
	for name, c := range map[string]struct {
		control           Control
		parent, file, dir []ACE
	}{
		"nothing":     {0, bobs(0), fallback, fallback},
		"files":       {0, bobs(ObjectInherit), bobs(0), bobs(ObjectInherit | InheritOnly)},
		"directories": {0, bobs(ContainerInherit | InheritOnly), fallback, bobs(ContainerInherit)},
		"one level":   {0, bobs(inheritFlags | NoPropagate), bobs(0), bobs(0)},
		"marked":      {DACLAutoInherited, bobs(inheritFlags), bobs(Inherited), bobs(inheritFlags | Inherited)},
		"creator":     {0, creator, []ACE{resolved}, []ACE{resolved, creator[0]}},
	} {
		for directory, want := range map[bool][]ACE{false: c.file, true: c.dir} {
			got, err := (&Descriptor{Control: c.control, DACL: NewACL(c.parent...)}).Inherit(token, directory)
			if err != nil || !slices.Equal(got.DACL.Entries, want) || got.Owner != alice {
				t.Errorf("%s, directory %v: got %+v, %v; want %+v", name, directory, got.DACL, err, want)
			}
		}
	}
	huge := &Descriptor{DACL: NewACL(slices.Repeat(creator, 3000)...)}
	if _, err := huge.Inherit(token, true); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a list that doubles past 64 KiB: %v", err)
	}
}

func TestUpdateChangesOnlyTheNamedParts(t *testing.T) {
	old, _ := Parse(sample)
	got := old.Update(fscc.DACLSecurity, &Descriptor{Control: DACLPresent | DACLProtected | DACLAutoInherited, Owner: bob,
		DACL: NewACL(ACE{Mask: fscc.GenericAll, SID: bob})})
	want := &Descriptor{Control: DACLPresent | DACLProtected, Owner: System, Group: Users,
		DACL: NewACL(ACE{Mask: fscc.FileAll, SID: bob})}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := got.Select(fscc.OwnerSecurity); !reflect.DeepEqual(got, &Descriptor{Owner: System}) {
		t.Errorf("the owner alone is %+v", got)
	}
}
