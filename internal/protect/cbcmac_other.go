//go:build !amd64 || purego

package protect

func fastChain([]byte) func(state *[blockSize]byte, data []byte) { return nil }
