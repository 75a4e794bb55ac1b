package sharing

import (
	"context"
	"testing"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

var (
	ctx   = context.Background()
	plain = smbclient.Mode{}
)

func want(t *testing.T, err error, status ntstatus.Status) {
	t.Helper()
	if ntstatus.Of(err) != status {
		t.Fatalf("got %v, want %v", err, status)
	}
}

func connect(t *testing.T, addr, user string, protection smbclient.Protection, options smbclient.Options) *smbclient.Tree {
	t.Helper()
	options.Timeout = harness.Patience
	conn, err := smbclient.Dial(ctx, addr, options)
	want(t, err, ntstatus.Success)
	session, err := conn.Login(ctx, smbclient.Login{
		Credential: auth.NTLMCredential(user, "", auth.NTHash(harness.Password(user))), Protection: protection,
	})
	want(t, err, ntstatus.Success)
	t.Cleanup(session.Close)
	tree, err := session.Connect(ctx, plain, "data")
	want(t, err, ntstatus.Success)
	return tree
}

func writing(name string) *smb2.CreateRequest {
	return &smb2.CreateRequest{OpenParams: smb2.OpenParams{
		Name: name, Access: fscc.FileRead | fscc.FileWrite, ShareMode: fscc.ShareAll, Disposition: fscc.OpenIf,
	}}
}

func open(t *testing.T, tree *smbclient.Tree, request *smb2.CreateRequest) smbclient.File {
	t.Helper()
	file, _, err := tree.Open(ctx, plain, request)
	want(t, err, ntstatus.Success)
	return file
}
