package fifo

import (
	"math/rand/v2"
	"testing"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q Queue[int]
	var want []int
	for i := range 5000 {
		if len(want) == 0 || random.IntN(5) < 3 {
			q.Push(i)
			want = append(want, i)
			continue
		}
		if got := q.Pop(); got != want[0] {
			t.Fatalf("step %d: popped %d, want %d", i, got, want[0])
		}
		want = want[1:]
		if n := q.Len(); n != len(want) || n > 0 && *q.At(n - 1) != want[n-1] {
			t.Fatalf("step %d: the queue of %d differs from the slice of %d", i, n, len(want))
		}
	}
}
