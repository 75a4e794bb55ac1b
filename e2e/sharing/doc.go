// Package sharing tests what several users, gateways and channels see of each other.
package sharing
