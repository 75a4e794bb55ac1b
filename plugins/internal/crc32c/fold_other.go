//go:build !amd64 || purego

package crc32c

func updateBlocks(sum uint32, data []byte) (uint32, []byte) { return sum, data }
