package paired

import (
	"slices"
	"testing"
)

func TestTheRatioIsThatOfPairsAndNotOfMedians(t *testing.T) {
	var order string
	series := func(name string, values ...float64) func() []float64 {
		return func() []float64 {
			order += name
			figures := []float64{values[0], 7}
			values = values[1:]
			return figures
		}
	}
	got := Compare(4, series("a", 999, 10, 20, 90, 40), series("b", 1, 10, 5, 10, 20))
	if want := []Comparison{{30, 10, 3, 1, 9}, {7, 7, 1, 1, 1}}; !slices.Equal(got, want) || order != "ab"+"abba"+"abba" {
		t.Errorf("got %v in the order %s, want %v", got, order, want)
	}
}
