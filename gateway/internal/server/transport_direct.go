package server

import "github.com/smbdgw/smbdgw/internal/payload"

// messages is SMB over SMB Direct.
type messages struct {
	conn     *conn
	incoming *payload.Buffer
	allocate func(size int) ([]byte, error)
}

func newMessages(c *conn) *messages {
	m := &messages{conn: c}
	m.allocate = func(size int) ([]byte, error) {
		if err := c.allow(size); err != nil {
			return nil, err
		}
		m.incoming = payload.Get(size)
		return m.incoming.B, nil
	}
	return m
}

func (m *messages) receive() (*payload.Buffer, error) {
	_, err := m.conn.direct.Receive(m.allocate)
	message := m.incoming
	m.incoming = nil
	if err != nil {
		message.Release()
		return nil, err
	}
	return message, nil
}

func (m *messages) send(f *frame) error {
	direct, message, placed := m.conn.direct, f.buffer[f.start:], f.placed
	f.placed = nil // the loan goes with the call
	switch {
	case f.batched:
		return direct.Queue(placed, f.placedSize, f.remote, message, f.invalidate)
	case placed != nil:
		return direct.WriteThenSend(placed, f.placedSize, f.remote, message, f.invalidate)
	}
	return direct.Send(message, f.invalidate)
}

func (m *messages) sendBatch() error {
	m.conn.direct.Flush()
	return nil
}

// flush has nothing to do: Close sends what is queued.
func (m *messages) flush() error { return nil }

func (m *messages) close() error { return m.conn.direct.Close() }
