// Package fifo is a queue that allocates only while it grows.
package fifo

// Queue is first in, first out. Its zero value is empty. It has no lock.
type Queue[T any] struct {
	ring    []T // its length is a power of two
	head, n int
}

// Len counts the items.
func (q *Queue[T]) Len() int { return q.n }

// At points to the i'th oldest item, until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	if q.n == len(q.ring) {
		grown := make([]T, max(4, 2*q.n))
		for i := range q.n {
			grown[i] = *q.At(i)
		}
		q.ring, q.head = grown, 0
	}
	*q.At(q.n) = item
	q.n++
}

// Pop removes the oldest item. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var zero T
	item := *q.At(0)
	*q.At(0) = zero
	q.head++
	q.n--
	return item
}
