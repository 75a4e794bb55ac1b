package lab

import (
	"fmt"
	"testing"
)

// StartKsmbd has the guest's kernel serve dir as the share "data" to root and User, with
// Password, until the test ends. It takes TCP port 4446, and for SMB Direct 445
// on rxe or 5445 on siw.
func (g *Guest) StartKsmbd(t testing.TB, dir string) {
	t.Helper()
	g.Run(t, fmt.Sprintf(`PATH=$LAB/ksmbd-tools/usr/sbin:$PATH
		modprobe ksmbd
		mkdir -p /etc/ksmbd; install -d -m 777 %[1]s
		printf '[global]\ntcp port = 4446\nserver multi channel support = yes\n[data]\npath = %[1]s\nread only = no\n' >/etc/ksmbd/ksmbd.conf
		id %[3]s &>/dev/null || useradd --system %[3]s
		for user in root %[3]s; do ksmbd.adduser -a $user -p %[2]s; done
		ksmbd.mountd &>/dev/null
		until [[ $(rdma resource show cm_id) = *LISTEN*ksmbd* ]]; do sleep 0.2; done`, dir, Password, User))
	g.cleanup(t, "$LAB/ksmbd-tools/usr/sbin/ksmbd.control --shutdown")
}
