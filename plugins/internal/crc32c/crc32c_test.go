package crc32c

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestAgreesWithTheStandardLibrary(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	data := make([]byte, 80<<10)
	_, _ = source.Read(data)
	for size := 0; size <= 64<<10; size += 1 + size/2048*random.IntN(64) {
		piece, sum := data[random.IntN(4096):][:size], random.Uint32()
		if got, want := Update(sum, piece), crc32.Update(sum, table, piece); got != want {
			t.Fatalf("%d bytes after %#x: got %#x, want %#x", size, sum, got, want)
		}
	}
}

// BenchmarkUncached sums frames of more data than a cache holds.
func BenchmarkUncached(b *testing.B) {
	data := make([]byte, 256<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, update := range map[string]func(uint32, []byte) uint32{
		"ours":     Update,
		"standard": func(sum uint32, data []byte) uint32 { return crc32.Update(sum, table, data) },
	} {
		b.Run(name, func(b *testing.B) {
			const frame = 64 << 10
			b.SetBytes(frame)
			for at := 0; b.Loop(); at = (at + frame) % len(data) {
				update(0, data[at:][:frame])
			}
		})
	}
}
