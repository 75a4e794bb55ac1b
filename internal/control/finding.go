package control

// The verdicts of a Finding.
const (
	VerdictOK      = "ok"
	VerdictWarning = "warn"
	VerdictFailure = "fail"
)

// Finding is the outcome of one of the checks of "smbdgw doctor".
type Finding struct {
	Verdict string `json:"verdict"`
	Subject string `json:"subject"` // such as "roce" or "filer nas"
	Check   string `json:"check"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"` // unless the verdict is ok
}
