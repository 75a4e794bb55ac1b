package server

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// copyLimits are those of Windows, which clients assume (MS-SMB2 3.3.3).
var copyLimits = smb2.CopyResult{Chunks: 256, ChunkBytes: 1 << 20, TotalBytes: 16 << 20}

// requestCopyKey is MS-SMB2 3.3.5.15.5. A key is the open's ID and 16 random bytes.
func (r *request) requestCopyKey(o *open, control smb2.Control) ([]byte, error) {
	s := r.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.copyKey == nil {
		o.copyKey = new(smb2.CopyKey)
		binary.LittleEndian.PutUint64(o.copyKey[:], o.id)
		_, _ = rand.Read(o.copyKey[8:]) // it never fails
	}
	output := wire.Writer(nil).Bytes(o.copyKey[:]).U64(0)
	if int(control.MaxOutput) < len(output) {
		return nil, ntstatus.InvalidParameter
	}
	return output, nil
}

// copyChunks is MS-SMB2 3.3.5.15.6.
func (r *request) copyChunks(target *open, control smb2.Control) ([]byte, error) {
	if r.share.ReadOnly {
		return nil, r.deny(r.server().pathOf(target), reasonReadOnly)
	}
	limits := copyLimits.Append(nil)
	var m smb2.CopyRequest
	if m.Decode(control.Input) != nil || int(control.MaxOutput) < len(limits) {
		return nil, ntstatus.InvalidParameter
	}
	if !withinCopyLimits(m.Chunks) {
		return limits, ntstatus.InvalidParameter
	}
	var source use
	if !r.findCopySource(m.Key, &source) {
		return nil, ntstatus.ObjectNameNotFound
	}
	defer source.end()
	target.noteWrite()
	call := r.call()
	call.OnWait = nil // both files stay held, so the copy must count as at work
	result, err := target.file.Copy(call, control.Code, source.open.file, m.Chunks)
	if err != nil && result == (smb2.CopyResult{}) && !reportsProgress(ntstatus.Of(err)) {
		return nil, err
	}
	return result.Append(nil), err
}

// reportsProgress is true of failures met while copying, as against refusals to begin.
func reportsProgress(status ntstatus.Status) bool {
	return status == ntstatus.FileLockConflict || status == ntstatus.InvalidViewSize || status == ntstatus.DiskFull
}

func withinCopyLimits(chunks []smb2.Chunk) bool {
	var total uint64
	for _, chunk := range chunks {
		if chunk.Length == 0 || chunk.Length > copyLimits.ChunkBytes {
			return false
		}
		total += uint64(chunk.Length)
	}
	return len(chunks) <= int(copyLimits.Chunks) && total <= uint64(copyLimits.TotalBytes)
}

// findCopySource looks only in the request's own session.
func (r *request) findCopySource(key smb2.CopyKey, source *use) bool {
	s := r.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	o := r.session.opens[binary.LittleEndian.Uint64(key[:])]
	if o == nil || o.copyKey == nil || *o.copyKey != key {
		return false
	}
	source.begin(o)
	return true
}
