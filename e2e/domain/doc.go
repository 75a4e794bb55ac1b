// Package domain tests the gateway in a real Active Directory domain: Samba's domain controller
// and a member filer, which the test starts in a network of its own.
package domain
