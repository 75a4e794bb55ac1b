// Package paired compares two things on a noisy machine: it measures them in
// turn, and judges by the median of the pairs' ratios.
package paired

import (
	"fmt"
	"slices"
)

// Comparison holds the medians of two measurements and of their ratios, and the ratios' range.
type Comparison struct{ First, Second, Ratio, Least, Greatest float64 }

// Compare takes as many pairs of measurements, after one to warm up. A
// measurement yields the same number of figures each time, and each is compared.
func Compare(pairs int, first, second func() []float64) []Comparison {
	figures := len(first())
	second()
	firsts, seconds, ratios := make([][]float64, figures), make([][]float64, figures), make([][]float64, figures)
	for pair := range pairs {
		var a, b []float64
		if pair%2 == 0 { // neither always leads
			a, b = first(), second()
		} else {
			b, a = second(), first()
		}
		for i := range figures {
			firsts[i], seconds[i], ratios[i] = append(firsts[i], a[i]), append(seconds[i], b[i]), append(ratios[i], a[i]/b[i])
		}
	}
	comparisons := make([]Comparison, figures)
	for i := range comparisons {
		comparisons[i] = Comparison{Median(firsts[i]), Median(seconds[i]), Median(ratios[i]), slices.Min(ratios[i]), slices.Max(ratios[i])}
	}
	return comparisons
}

// String gives the cells of a Markdown table.
func (c Comparison) String() string {
	return fmt.Sprintf("%.0f | %.0f | %.2f | %.2f–%.2f", c.First, c.Second, c.Ratio, c.Least, c.Greatest)
}

// Median is the middle value, or the mean of the two in the middle.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
