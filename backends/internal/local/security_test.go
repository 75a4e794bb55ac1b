package local

import (
	"testing"

	bt "github.com/smbdgw/smbdgw/backends/internal/backendtest"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/secdesc"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

func sidOf(user string) secdesc.SID { return tokenOf(vfs.Client{ID: vfs.ClientID{User: user}}).User }

func TestAUsersSIDNeverChanges(t *testing.T) {
	// The first twelve bytes of: printf local:alice | sha256sum
	bt.Equal(t, "SID", sidOf("Alice").String(), "S-1-5-21-2756794735-77241690-1751671497-1000")
}

func TestInheritedACLsKeepUsersApart(t *testing.T) {
	share := serve(t, newHost(), Options{Path: t.TempDir()})
	alice, bob := bt.Attach(t, share, "alice"), bt.Attach(t, share, "bob")
	const inherit = secdesc.ObjectInherit | secdesc.ContainerInherit
	set := func(f *bt.File, parts fscc.SecurityParts, d *secdesc.Descriptor) error {
		return f.Set(alice.Call, smb2.Change{Type: fscc.InfoSecurity, Parts: parts, Data: d.Append(nil)})
	}
	dir := alice.Directory("dir", bt.Access(fscc.WriteDAC|fscc.WriteOwner))
	bt.Want(t, set(dir, fscc.DACLSecurity, &secdesc.Descriptor{DACL: secdesc.NewACL(
		secdesc.ACE{Flags: inherit, Mask: fscc.FileAll, SID: sidOf("alice")},
		secdesc.ACE{Flags: inherit, Mask: fscc.FileRead, SID: secdesc.Everyone},
	)}), nil)
	bt.Want(t, set(dir, fscc.OwnerSecurity, &secdesc.Descriptor{Owner: sidOf("bob")}), ntstatus.InvalidOwner)
	alice.Put(`dir\file`, "hers")

	for _, access := range []fscc.Access{fscc.WriteData, fscc.Delete, fscc.WriteDAC, fscc.WriteAttributes, fscc.GenericWrite} {
		bt.Want(t, bob.Try(`dir\file`, fscc.Open, bt.Access(access)), ntstatus.AccessDenied)
	}
	reading := bt.Access(fscc.FileRead)
	bt.Want(t, bob.Try(`dir\file`, fscc.Overwrite, reading), ntstatus.AccessDenied)
	bt.Want(t, bob.Try(`dir\file:stream`, fscc.Create, reading), ntstatus.AccessDenied)
	bt.Want(t, bob.Try(`dir\new`, fscc.Create, reading), ntstatus.AccessDenied)
	bt.Want(t, bob.Try(`dir\file`, fscc.Open, bt.Access(fscc.MaximumAllowed), bt.With(fscc.DeleteOnClose)), ntstatus.AccessDenied)
	bt.Want(t, bob.Open("his").TryRename(`dir\file`, true), ntstatus.AccessDenied)

	most := bob.Open(`dir\file`, bt.Access(fscc.MaximumAllowed), func(r *vfs.OpenRequest) { r.WantMaximalAccess = true })
	bt.Equal(t, "maximal access", most.Result.MaximalAccess.Access, fscc.FileRead)
	bt.Want(t, set(most, fscc.DACLSecurity, &secdesc.Descriptor{}), ntstatus.AccessDenied)
	bt.Equal(t, "content", bob.Get(`dir\file`), "hers")
}
