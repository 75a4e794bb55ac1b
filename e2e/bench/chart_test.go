//go:build long

package bench_test

import (
	"bytes"
	"fmt"
	"math"
)

// drawChart draws each ratio as a bar that starts at 1. The axis is logarithmic,
// so that half as fast and twice as fast are equally long.
func drawChart(results []result) []byte {
	const width, left, right, top, pitch = 860, 230, 790, 64, 24
	low, high := -1.0, 1.0 // powers of two
	for _, r := range results {
		low, high = min(low, math.Floor(math.Log2(r.Least))), max(high, math.Ceil(math.Log2(max(r.Greatest, r.target))))
	}
	x := func(ratio float64) float64 { return left + (math.Log2(ratio)-low)/(high-low)*(right-left) }
	bottom := top + pitch*len(results)

	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#17202c">`, width, bottom+34)
	put(`<rect width="100%%" height="100%%" rx="8" fill="#fff"/>`)
	put(`<text x="16" y="26" font-size="15" font-weight="bold">Ours over the peer: further right is better</text>`)
	put(`<text x="16" y="46" fill="#5d6979">Bar: median of %d pairs, orange if short of its target. Line: least to greatest. Diamond: target.</text>`, *pairs)
	for power := low; power <= high; power++ {
		ratio, shade := math.Exp2(power), "#dde2e9"
		if power == 0 {
			shade = "#5d6979"
		}
		put(`<path d="M%.1f %dV%d" stroke="%s"/>`, x(ratio), top, bottom, shade)
		put(`<text x="%.1f" y="%d" text-anchor="middle" fill="#5d6979">%g×</text>`, x(ratio), bottom+18, ratio)
	}
	for i, r := range results {
		y, colour := top+pitch*i+pitch/2, "#3cb3a0"
		if r.Ratio < r.target {
			colour = "#f0a53e"
		}
		put(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-14, y+4, r.name)
		put(`<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="14"/>`, x(1), y, x(r.Ratio), colour)
		put(`<path d="M%.1f %dv6m0-3H%.1fm0-3v6" stroke="#17202c" fill="none"/>`, x(r.Least), y-3, x(r.Greatest))
		if r.target > 0 {
			put(`<path d="M%.1f %dl5 5-5 5-5-5z" fill="#fff" stroke="#17202c"/>`, x(r.target), y-5)
		}
		put(`<text x="%d" y="%d" text-anchor="end" font-weight="bold">%.2f×</text>`, width-12, y+4, r.Ratio)
	}
	put(`</svg>`)
	return svg.Bytes()
}
