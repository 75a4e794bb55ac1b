// Package conformance runs Samba's smbtorture against a forwarded and a local
// share, over TCP and over SMB Direct. See docs/conformance.md.
package conformance
