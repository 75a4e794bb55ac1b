package server

import (
	"math/rand/v2"
	"testing"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

func TestWindowAgreesWithASet(t *testing.T) {
	const size = 100
	random := rand.New(rand.NewPCG(3, 4))
	var w window
	w.init(size)
	unused, next := map[uint64]bool{0: true}, uint64(1)
	for range 50_000 {
		lowest := next
		for id := range unused {
			lowest = min(lowest, id)
		}
		if random.IntN(3) == 0 {
			asked := uint16(random.IntN(40))
			want := min(uint64(max(asked, 1)), size-(next-lowest))
			if got := w.grant(asked); uint64(got) != want {
				t.Fatalf("granted %d of %d, want %d", got, asked, want)
			}
			for ; want > 0; want, next = want-1, next+1 {
				unused[next] = true
			}
			continue
		}
		id := lowest + uint64(random.IntN(12)) - 2
		if got := w.spend(smb2.MessageID(id), 1); got != unused[id] {
			t.Fatalf("spending %d: %v", id, got)
		}
		delete(unused, id)
	}
}

func TestChargeMustLieInsideTheWindow(t *testing.T) {
	var w window
	w.init(64)
	w.grant(7)
	if w.spend(1, 8) || w.spend(smb2.Unsolicited, 2) || !w.spend(1, 7) || w.spend(0, 2) {
		t.Error("IDs 0 to 7 were granted; only 1 to 7 should have been taken")
	}
}
