package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// auditProgress redraws a progress line on standard error.
type auditProgress struct {
	cmd   *cobra.Command
	shown bool
	drawn time.Time
	line  string
	bytes int64
}

func newAuditProgress(cmd *cobra.Command) *auditProgress {
	p := &auditProgress{cmd: cmd}
	cmd.Flags().BoolVar(&p.shown, "progress", term.IsTerminal(int(os.Stderr.Fd())), "show progress on standard error, as is done on a terminal")
	return p
}

func (p *auditProgress) due() bool {
	return p.shown && time.Since(p.drawn) > 100*time.Millisecond
}

func (p *auditProgress) draw(line string) {
	p.line, p.drawn = line, time.Now()
	fmt.Fprint(p.cmd.ErrOrStderr(), "\r", line)
}

func (p *auditProgress) records(done, total int64) {
	const width = 30
	if total > 0 && (p.due() || p.shown && done == total) {
		percent := int(100 * float64(done) / float64(total))
		p.draw(fmt.Sprintf("[%-*s] %3d%%  %d of %d records", width, strings.Repeat("=", percent*width/100), percent, done, total))
	}
}

// Write counts the bytes of a download, whose length is not known ahead.
func (p *auditProgress) Write(data []byte) (int, error) {
	if p.bytes += int64(len(data)); p.due() {
		p.draw(fmt.Sprintf("%.1f MiB received", float64(p.bytes)/(1<<20)))
	}
	return len(data), nil
}

// clear erases the progress line.
func (p *auditProgress) clear() {
	if p.line != "" {
		_, _ = io.WriteString(p.cmd.ErrOrStderr(), "\r"+strings.Repeat(" ", len(p.line))+"\r")
		p.line = ""
	}
}
