package main

import "testing"

func TestBenchTargets(t *testing.T) {
	for _, c := range []struct{ target, transport, address, share string }{
		{"//nas/data", "tcp", "nas:445", "data"},
		{`\\nas\my data\`, "iwarp", "nas:5445", "my data"},
		{"smb://nas:4445/data", "iwarp", "nas:4445", "data"},
		{"//[::1]/data", "roce", "[::1]:445", "data"},
		{"//::1/data", "tcp", "[::1]:445", "data"},
		{"//nas", "tcp", "", ""},
		{"//nas/data/dir", "tcp", "", ""},
	} {
		address, share, err := parseBenchTarget(c.target, c.transport)
		if address != c.address || share != c.share || (err != nil) != (c.share == "") {
			t.Errorf("%s gave %q, %q, %v", c.target, address, share, err)
		}
	}
}
