package operator_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
)

// browser is one tab of a headless Chromium, driven by the DevTools protocol:
// JSON messages that end in a NUL, over descriptors 3 and 4.
type browser struct {
	t       *testing.T
	in, out *os.File
	replies *bufio.Reader
	session string
	lastID  int
	// complaints are exceptions, failed loads, policy violations and console messages.
	complaints []string
}

type params map[string]any

func openBrowser(t *testing.T, url string) *browser {
	theirIn, in, err := os.Pipe()
	harness.Must(t, err)
	out, theirOut, err := os.Pipe()
	harness.Must(t, err)
	t.Cleanup(func() { in.Close(); out.Close() })
	home := harness.Dir(t)
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+home, "--no-first-run",
		"--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-dev-shm-usage", "--hide-scrollbars")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	harness.Start(t, cmd)
	theirIn.Close()
	theirOut.Close()

	b := &browser{t: t, in: in, out: out, replies: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Log.enable", nil, nil)
	b.call("Runtime.enable", nil, nil)
	b.call("Emulation.setDeviceMetricsOverride", params{"width": 1280, "height": 890, "deviceScaleFactor": 1.5, "mobile": false}, nil)
	b.call("Page.navigate", params{"url": url}, nil)
	return b
}

func (b *browser) call(method string, with params, result any) {
	b.t.Helper()
	b.lastID++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{b.lastID, b.session, method, with})
	harness.Must(b.t, err)
	_, err = b.in.Write(append(request, 0))
	harness.Must(b.t, err)
	harness.Must(b.t, b.out.SetReadDeadline(time.Now().Add(2*harness.Patience)))
	for {
		message, err := b.replies.ReadBytes(0)
		harness.Must(b.t, err)
		var reply struct {
			ID                    int
			Method                string
			Result, Error, Params json.RawMessage
		}
		harness.Must(b.t, json.Unmarshal(message[:len(message)-1], &reply))
		switch {
		case reply.Method == "Log.entryAdded", reply.Method == "Runtime.exceptionThrown", reply.Method == "Runtime.consoleAPICalled":
			b.complaints = append(b.complaints, string(reply.Params))
		case reply.ID != b.lastID:
		case reply.Error != nil:
			b.t.Fatalf("%s: %s", method, reply.Error)
		case result != nil:
			harness.Must(b.t, json.Unmarshal(reply.Result, result))
			return
		default:
			return
		}
	}
}

// texts returns the text of each element that a CSS selector finds.
func (b *browser) texts(selector string) []string {
	b.t.Helper()
	quoted, _ := json.Marshal(selector)
	var answer struct{ Result struct{ Value []string } }
	b.call("Runtime.evaluate", params{
		"expression": "[...document.querySelectorAll(" + string(quoted) + ")].map(e => e.textContent)", "returnByValue": true,
	}, &answer)
	return answer.Result.Value
}

// await waits until an element that the selector finds holds the text.
func (b *browser) await(selector, text string) {
	b.t.Helper()
	shown := false
	defer func() {
		if !shown {
			b.t.Logf("the page says %q, and the browser %q", b.texts("body"), b.complaints)
		}
	}()
	harness.Eventually(b.t, selector+" to show "+text, func() bool {
		for _, got := range b.texts(selector) {
			shown = shown || strings.Contains(got, text)
		}
		return shown
	})
}
