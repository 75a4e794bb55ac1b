// Package crc32c is the checksum of MPA.
//
// The standard library sums three short runs side by side, which defeats the
// processor's prefetcher. Payload is seldom in the cache, and reading it in one
// straight pass is about three times as fast.
package crc32c

import "hash/crc32"

var table = crc32.MakeTable(crc32.Castagnoli)

// Update returns the checksum of what sum covers, followed by data.
func Update(sum uint32, data []byte) uint32 {
	sum, data = updateBlocks(sum, data)
	return crc32.Update(sum, table, data)
}
