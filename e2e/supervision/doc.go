// Package supervision kills, freezes and swaps the transports of a real gateway
// while clients write through them.
package supervision
