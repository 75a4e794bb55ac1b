// Package finder tests what macOS asks of a share beyond plain SMB: the AAPL
// create context, and the streams and names in which Finder keeps its metadata.
// The filer is Samba with vfs_fruit.
package finder
