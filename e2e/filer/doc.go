// Package filer tests the whole path with the project's own client: software
// iWARP, a plugin, a gateway, and a second gateway as its filer. Then it breaks
// each of them. Only the tests that name Samba need more than Go.
package filer
