// Package ntstatus holds NTSTATUS codes, which double as Go errors.
package ntstatus

import (
	"context"
	"errors"
	"fmt"
)

// Status is an NTSTATUS code. Wrap one with %w to add a cause for the log.
type Status uint32

// String is the name without its STATUS_ prefix, or the number.
func (s Status) String() string {
	if name, ok := names[s]; ok {
		return name
	}
	return fmt.Sprintf("0x%08X", uint32(s))
}

func (s Status) Error() string { return s.String() }

// Known reports whether the status has a name here.
func (s Status) Known() bool { return names[s] != "" }

// IsError reports whether the severity is an error, not a warning or a notice.
func (s Status) IsError() bool { return s>>30 == 3 }

// Err is nil for Success, and otherwise the status.
func (s Status) Err() error {
	if s == Success {
		return nil
	}
	return s
}

// Detailed is a status with the ErrorData of MS-SMB2 2.2.2.2, such as the size
// that BUFFER_TOO_SMALL asks for. Data has no error-context framing.
type Detailed struct {
	Status Status
	Data   []byte
}

func (d *Detailed) Error() string { return d.Status.Error() }
func (d *Detailed) Unwrap() error { return d.Status }

// Of is the one place where an error becomes a status. The fallback is one that
// Linux reports as EIO and does not retry.
func Of(err error) Status {
	if err == nil {
		return Success
	}
	if status, ok := errors.AsType[Status](err); ok {
		return status
	}
	if errors.Is(err, context.Canceled) {
		return Cancelled
	}
	return UnexpectedIOError
}
