package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/smbdgw/smbdgw/gateway/internal/audit"
	"github.com/smbdgw/smbdgw/gateway/internal/server"
	"github.com/smbdgw/smbdgw/gateway/internal/supervisor"
)

// maxEvents holds for each source, so that busy clients cannot push a crash off the page.
const maxEvents = 25

type event struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Text    string    `json:"text"`
	Trouble bool      `json:"trouble"`
}

// latestEvents merges two lists that have their oldest first into one that has its newest first.
func latestEvents(plugins []supervisor.Event, records []audit.Record) []event {
	events := []event{}
	for _, e := range plugins[max(0, len(plugins)-maxEvents):] {
		fault := e.Kind == supervisor.EventFailed || e.Kind == supervisor.EventSwapFailed
		events = append(events, event{e.Time, "plugin", printable(e.Transport + ": " + e.Text), fault})
	}
	for _, r := range records[max(0, len(records)-maxEvents):] {
		events = append(events, event{r.Time, r.Action, printable(describe(r)), !r.OK})
	}
	slices.SortStableFunc(events, func(a, b event) int { return b.Time.Compare(a.Time) })
	return events
}

func describe(r audit.Record) string {
	text := cmp.Or(r.User, "Someone")
	if r.Client != "" {
		text += " at " + r.Client
	}
	switch r.Action {
	case audit.ActionAdmin:
		text += ": " + strings.TrimSpace(r.Command+" "+r.Target)
	case string(server.ActionLogin):
		text += " over " + r.Transport
	case string(server.ActionRename):
		text += fmt.Sprintf(`: %s\%s to %s`, r.Share, r.Path, r.Target)
	default:
		text += strings.TrimSuffix(fmt.Sprintf(`: %s\%s`, r.Share, r.Path), `\`)
	}
	if !r.OK {
		text += " (" + cmp.Or(r.Reason, r.Status) + ")"
	}
	return text
}

// printable replaces what could hide or reorder the text around it.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
