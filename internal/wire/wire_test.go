package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestEveryUTF16NameSurvives(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	units := []uint16{0, 'a', 0xE9, 0x65E5, 0xD7FF, 0xD800, 0xD83D, 0xDBFF, 0xDC00, 0xDE00, 0xDFFF, 0xE000, 0xFFFD, 0xFFFF}
	for range 5000 {
		var name Writer
		for range random.IntN(6) {
			name = name.U16(units[random.IntN(len(units))])
		}
		text := DecodeText(name)
		if back := AppendText(nil, text); !bytes.Equal(back, name) || TextSize(text) != len(name) {
			t.Fatalf("% x became %q, then % x of size %d", []byte(name), text, back, TextSize(text))
		}
	}
}

func TestTextIsUTF8(t *testing.T) {
	if got := DecodeText([]byte{0xE9, 0, 0x3D, 0xD8, 0x00, 0xDE}); got != "é😀" {
		t.Errorf("got %q", got)
	}
}

func TestFieldStaysInsideAndBehindTheCursor(t *testing.T) {
	for _, c := range []struct {
		offset, length uint32
		ok             bool
	}{{4, 4, true}, {99, 0, true}, {3, 1, false}, {4, 5, false}, {0xFFFFFFFF, 2, false}, {5, 0xFFFFFFFF, false}} {
		r := NewReader(make([]byte, 8))
		r.U32()
		if field := r.Field(c.offset, c.length); r.Failed() == c.ok || c.ok && len(field) != int(c.length) {
			t.Errorf("%+v: %d bytes, failed %v", c, len(field), r.Failed())
		}
	}
}

func TestReaderRemembersRunningShort(t *testing.T) {
	r := NewReader([]byte{1, 2, 3})
	if first, second, third := r.U16(), r.U32(), r.U8(); first != 0x0201 || second != 0 || third != 0 || !r.Failed() {
		t.Errorf("read %#x, %#x, %#x; failed %v", first, second, third, r.Failed())
	}
}
