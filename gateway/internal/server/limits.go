package server

import "time"

// Limits bound what clients can make the server hold. All must be positive.
type Limits struct {
	Connections           int
	ConnectionsPerAddress int
	LoginBytes            int           // what a connection may send before it has logged in
	LoginTime             time.Duration // how long it may take to do so
	TransferSize          int           // the largest READ, WRITE or query; it bounds the message size
	Compound              int           // requests in one message
	Credits               int           // per connection
	Sessions              int           // per connection
	Trees                 int           // per session
	Opens                 int           // per session
	Locks                 int           // per open
	Watches               int           // per connection
	Pending               int           // waiting requests per connection, watches included
	ParkedOpens           int           // in all
	StallTime             time.Duration // how long a client may leave a message half sent or unread
}

// DefaultLimits are above what real clients bring.
func DefaultLimits() Limits {
	return Limits{
		Connections:           16384,
		ConnectionsPerAddress: 2048,
		LoginBytes:            256 << 10,
		LoginTime:             30 * time.Second,
		TransferSize:          1 << 20,
		Compound:              64,
		Credits:               8192,
		Sessions:              1024,
		Trees:                 1024,
		Opens:                 65536,
		Locks:                 16384,
		Watches:               2048,
		Pending:               4096,
		ParkedOpens:           65536,
		StallTime:             60 * time.Second,
	}
}

// Limit names a limit in logs and metrics.
type Limit string

// The limits, named as in the configuration. LimitLoginRate is the slowing of failed logins.
const (
	LimitConnections           Limit = "connections"
	LimitConnectionsPerAddress Limit = "connections_per_address"
	LimitLoginBytes            Limit = "login_bytes"
	LimitLoginTime             Limit = "login_time"
	LimitLoginRate             Limit = "login_rate"
	LimitTransferSize          Limit = "transfer_size"
	LimitCompound              Limit = "compound"
	LimitCredits               Limit = "credits"
	LimitSessions              Limit = "sessions"
	LimitTrees                 Limit = "trees"
	LimitOpens                 Limit = "opens"
	LimitLocks                 Limit = "locks"
	LimitWatches               Limit = "watches"
	LimitPending               Limit = "pending"
	LimitParkedOpens           Limit = "parked_opens"
	LimitStallTime             Limit = "stall_time"
)

// AllLimits lists every Limit, so that its series can start at zero.
func AllLimits() []Limit {
	return []Limit{
		LimitConnections, LimitConnectionsPerAddress, LimitLoginBytes, LimitLoginTime, LimitLoginRate,
		LimitTransferSize, LimitCompound, LimitCredits, LimitSessions, LimitTrees, LimitOpens, LimitLocks,
		LimitWatches, LimitPending, LimitParkedOpens, LimitStallTime,
	}
}
