package smbclient

import (
	"context"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// File is an open. It is a value: change the Mode of a copy to send one request
// in another way. Its methods cut a MaxOutput down to what the server takes.
type File struct {
	Tree *Tree
	ID   smb2.FileID
	Mode Mode
}

func (f File) do(ctx context.Context, command smb2.Command, request, response smb2.Body) error {
	call := &Call{Command: command, Request: request, Response: response}
	if size := call.payloadSize(); size > int(f.Tree.Session.first.Server.MaxTransact) {
		// Some servers would drop the connection instead of saying so.
		return fmt.Errorf("%w: %d bytes are over the server's limit: %w", ErrNotSent, size, ntstatus.InvalidParameter)
	}
	return f.Tree.Do(ctx, f.Mode, call)
}

func (f File) output(ctx context.Context, command smb2.Command, request smb2.Body, limit *uint32) ([]byte, error) {
	*limit = min(*limit, f.Tree.Session.first.MaxOutput())
	var output smb2.Output
	if err := f.do(ctx, command, request, &output); len(output.Data) <= int(*limit) {
		return output.Data, err
	}
	return nil, refuse("%v response is longer than was asked for", command)
}

// Flush asks the server to put the file on stable storage.
func (f File) Flush(ctx context.Context) error {
	return f.do(ctx, smb2.Flush, &smb2.FlushRequest{File: f.ID}, nil)
}

// Lock takes or releases byte ranges.
func (f File) Lock(ctx context.Context, ranges ...smb2.LockRange) error {
	return f.do(ctx, smb2.Lock, &smb2.LockRequest{File: f.ID, Ranges: ranges}, nil)
}

// Query returns one information class.
func (f File) Query(ctx context.Context, query smb2.Query) ([]byte, error) {
	request := &smb2.QueryInfoRequest{Query: query, File: f.ID}
	return f.output(ctx, smb2.QueryInfo, request, &request.MaxOutput)
}

// Set changes one information class.
func (f File) Set(ctx context.Context, change smb2.Change) error {
	return f.do(ctx, smb2.SetInfo, &smb2.SetInfoRequest{Change: change, File: f.ID}, nil)
}

// List returns the next entries of a directory.
func (f File) List(ctx context.Context, listing smb2.Listing) ([]byte, error) {
	request := &smb2.QueryDirectoryRequest{Listing: listing, File: f.ID}
	return f.output(ctx, smb2.QueryDirectory, request, &request.MaxOutput)
}

// Watch waits for changes in a directory.
func (f File) Watch(ctx context.Context, watch smb2.Watch) ([]byte, error) {
	request := &smb2.ChangeNotifyRequest{Watch: watch, File: f.ID}
	return f.output(ctx, smb2.ChangeNotify, request, &request.MaxOutput)
}

// Control runs a file-system control.
func (f File) Control(ctx context.Context, control smb2.Control) ([]byte, error) {
	control.MaxOutput = min(control.MaxOutput, f.Tree.Session.first.MaxOutput())
	var response smb2.IoctlResponse
	err := f.do(ctx, smb2.Ioctl, &smb2.IoctlRequest{Control: control, File: f.ID}, &response)
	if len(response.Output) > int(control.MaxOutput) {
		return nil, refuse("IOCTL response is longer than was asked for")
	}
	return response.Output, err
}

// AckOplock answers an oplock break, and returns the level now held.
func (f File) AckOplock(ctx context.Context, level smb2.OplockLevel) (smb2.OplockLevel, error) {
	var response smb2.OplockChange
	err := f.do(ctx, smb2.OplockBreak, &smb2.OplockChange{Level: level, File: f.ID}, &response)
	return response.Level, err
}

// Close ends the open.
func (f File) Close(ctx context.Context, wantStat bool) (smb2.CloseResponse, error) {
	var response smb2.CloseResponse
	err := f.do(ctx, smb2.Close, &smb2.CloseRequest{WantStat: wantStat, File: f.ID}, &response)
	return response, err
}
