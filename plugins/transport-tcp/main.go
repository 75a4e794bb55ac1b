// Command transport-tcp listens for SMB over TCP and passes each socket that it
// admits to the gateway. No byte goes through it, so established connections
// outlive it.
//
// Its one setting, allow, lists the networks that may connect, separated by
// commas. Without it everybody may.
package main

import "github.com/smbdgw/smbdgw/plugins/transport"

func main() {
	transport.Serve(transport.Plugin{Name: "tcp", Open: open})
}
