// Package crowd tests the gateway among many bad connections.
package crowd
