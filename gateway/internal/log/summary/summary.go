// Package summary reads what people look for in a decision's payloads: what was asked, how it ended, and where some text is.
package summary

import (
	"bytes"
	"encoding/json"
	"net"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// maxCommandRunes is the length of a summary's command.
const maxCommandRunes = 200

// input is the part of a stored policy input that says what was asked.
type input struct {
	Request struct {
		Image   string
		Program struct {
			Language string
			Args     []string
		}
	}
	Transfer *struct {
		Operation, Path, To string
		Entries             []struct{ Path string }
	}
	Connection *struct {
		Host string
		Port int
	}
	HTTP    *struct{ Method, Scheme, Path string }
	Forward *struct{ Port int }
}

func inputOf(decision audit.Record) (in input) {
	_ = json.Unmarshal(decision.Payloads[audit.PayloadInput], &in) // one that is erased says nothing
	return in
}

// command is the whole of the command line, or of the path or address that the action is about.
func (in input) command() string {
	switch {
	case in.Transfer != nil:
		return strings.TrimSpace(in.Transfer.Operation + " " + in.Transfer.Path + " " + in.Transfer.To)
	case in.Connection != nil:
		address := net.JoinHostPort(in.Connection.Host, strconv.Itoa(in.Connection.Port))
		if in.HTTP != nil {
			return in.HTTP.Method + " " + in.HTTP.Scheme + "://" + address + in.HTTP.Path
		}
		return address
	case in.Forward != nil:
		return "port " + strconv.Itoa(in.Forward.Port)
	case len(in.Request.Program.Args) > 0:
		return strings.Join(in.Request.Program.Args, " ")
	}
	return in.Request.Image
}

// Of summarises a record, with its payloads, and its outcome, which may be the zero record. It returns nil if there is nothing to say.
func Of(record, outcome audit.Record) *audit.Summary {
	in := inputOf(record)
	command := in.command()
	if code := bytes.TrimSpace(record.Payloads[audit.PayloadCode]); len(code) > 0 {
		command = in.Request.Program.Language + ": " + string(code)
	}
	caller, _ := record.Caller() // verify reports one that is malformed
	s := audit.Summary{Command: oneLine(command), Tags: caller.Tags}
	var ended struct {
		ExitCode *int `json:"exit_code"`
		Signal   string
	}
	_ = json.Unmarshal(outcome.Payloads[audit.PayloadOutput], &ended) // only a program has one
	if s.ExitCode, s.Signal = ended.ExitCode, ended.Signal; s.Command == "" && s.Tags == nil && s.ExitCode == nil {
		return nil
	}
	return &s
}

// oneLine shows each line break as a sign, and a run of spaces as one, so that padding cannot push a command out of view.
func oneLine(text string) string {
	var words []string
	length := 0
	for line := range strings.Lines(text) {
		if len(words) > 0 && words[len(words)-1] != "⏎" {
			words = append(words, "⏎")
		}
		for word := range strings.FieldsSeq(line) {
			if words, length = append(words, word), length+len(word); length > 4*maxCommandRunes {
				return cut(strings.Join(words, " "))
			}
		}
	}
	return cut(strings.Join(words, " "))
}

func cut(text string) string {
	if runes := []rune(text[:min(len(text), 8*maxCommandRunes)]); len(runes) > maxCommandRunes {
		return string(runes[:maxCommandRunes]) + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
