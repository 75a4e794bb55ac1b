package metrics

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// table maps a few keys to counters. It is copied when it grows, so that
// finding a key takes no lock and allocates nothing.
type table[K comparable, V any] struct {
	rows atomic.Pointer[map[K]*V]
	grow sync.Mutex
}

// all returns the rows; the caller must not change the map.
func (t *table[K, V]) all() map[K]*V {
	if rows := t.rows.Load(); rows != nil {
		return *rows
	}
	return nil
}

// at returns a key's row, which it adds if need be.
func (t *table[K, V]) at(key K) *V {
	if row := t.all()[key]; row != nil {
		return row
	}
	t.grow.Lock()
	defer t.grow.Unlock()
	rows := map[K]*V{key: new(V)}
	maps.Copy(rows, t.all())
	t.rows.Store(&rows)
	return rows[key]
}

type outcomes struct{ success, failure atomic.Uint64 }

func (o *outcomes) add(ok bool) {
	if ok {
		o.success.Add(1)
	} else {
		o.failure.Add(1)
	}
}

// bounds reach from a cached read to a filer that is being waited for.
var bounds = [...]time.Duration{
	25 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

type histogram struct {
	buckets [len(bounds) + 1]atomic.Uint64
	micros  atomic.Uint64 // nanoseconds would overflow: a watch can wait for days
}

func (h *histogram) add(took time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], took)
	h.buckets[i].Add(1)
	h.micros.Add(uint64((took + time.Microsecond/2).Microseconds()))
}

// read returns what Prometheus wants: cumulative counts by bound in seconds.
func (h *histogram) read() (count uint64, seconds float64, buckets map[float64]uint64) {
	buckets = make(map[float64]uint64, len(bounds))
	for i, bound := range bounds {
		count += h.buckets[i].Load()
		buckets[bound.Seconds()] = count
	}
	return count + h.buckets[len(bounds)].Load(), float64(h.micros.Load()) / 1e6, buckets
}
