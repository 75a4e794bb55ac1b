package smb2

import (
	"fmt"

	"github.com/smbdgw/smbdgw/internal/wire"
)

// Command is the header's command code.
type Command uint16

// The commands, and their number.
const (
	Negotiate Command = iota
	SessionSetup
	Logoff
	TreeConnect
	TreeDisconnect
	Create
	Close
	Flush
	Read
	Write
	Lock
	Ioctl
	Cancel
	Echo
	QueryDirectory
	ChangeNotify
	QueryInfo
	SetInfo
	OplockBreak
	CommandCount
)

var commandNames = [CommandCount]string{
	"NEGOTIATE", "SESSION_SETUP", "LOGOFF", "TREE_CONNECT", "TREE_DISCONNECT", "CREATE", "CLOSE", "FLUSH", "READ",
	"WRITE", "LOCK", "IOCTL", "CANCEL", "ECHO", "QUERY_DIRECTORY", "CHANGE_NOTIFY", "QUERY_INFO", "SET_INFO", "OPLOCK_BREAK",
}

func (c Command) String() string {
	if c < CommandCount {
		return commandNames[c]
	}
	return fmt.Sprintf("0x%04X", uint16(c))
}

// fileOffsets says where in a request's body its FileID stands; zero if it has none.
var fileOffsets = [CommandCount]int{
	Close: 8, Flush: 8, Read: 16, Write: 16, Lock: 8, Ioctl: 8, QueryDirectory: 8, ChangeNotify: 8, QueryInfo: 24, SetInfo: 16,
}

// File returns the open that a request of this command names, without decoding the rest.
func (c Command) File(message []byte) (id FileID, ok bool) {
	if c >= CommandCount || fileOffsets[c] == 0 {
		return id, false
	}
	r := wire.NewReader(message)
	r.Skip(HeaderSize + fileOffsets[c])
	id = readFileID(&r)
	return id, !r.Failed()
}
