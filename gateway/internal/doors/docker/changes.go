package docker

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// Docker's kinds of change.
const (
	kindChanged = iota
	kindAdded
	kindDeleted
)

// changeList writes changes as Docker lists them: each folder above a change is listed too, once.
type changeList struct {
	to io.Writer
	// listed has the folders that were written and that a later path may still be in.
	listed []string
	count  int
}

func (l *changeList) add(c runner.Change) error {
	if c.Path == "/" {
		return nil
	}
	// Not "is inside": in a sorted list, "/a.b" comes between "/a" and "/a/c".
	l.listed = slices.DeleteFunc(l.listed, func(folder string) bool { return !strings.HasPrefix(c.Path, folder) })
	for end := 1; end < len(c.Path); end++ {
		if parent := c.Path[:end]; c.Path[end] == '/' && !slices.Contains(l.listed, parent) {
			l.listed = append(l.listed, parent)
			if err := l.write(parent, kindChanged); err != nil {
				return err
			}
		}
	}
	l.listed = append(l.listed, c.Path)
	return l.write(c.Path, map[string]int{runner.ChangeAdded: kindAdded, runner.ChangeChanged: kindChanged, runner.ChangeDeleted: kindDeleted}[c.Kind])
}

func (l *changeList) write(path string, kind int) error {
	if l.count++; l.count > 1 {
		if _, err := io.WriteString(l.to, ","); err != nil {
			return err
		}
	}
	return json.NewEncoder(l.to).Encode(object{"Path": path, "Kind": kind})
}

func changes(k *call) error {
	if k.sandbox.State().Container.Spec.Container.ReadOnly {
		return rest.Reply(k, http.StatusOK, []object{})
	}
	k.Response().Header().Set("Content-Type", "application/json")
	// The buffer also lets an early failure be reported as an error. It keeps a failure to write for the flush.
	buffer := bufio.NewWriterSize(k.Response(), 64<<10)
	_, _ = buffer.WriteString("[")
	truncated, err := k.sandbox.Changes(k.ctx, k.who, (&changeList{to: buffer}).add)
	if err != nil {
		return err
	}
	if truncated {
		return problem.New(http.StatusRequestEntityTooLarge, "too_many_changes", "the container has too many changes to list")
	}
	_, _ = buffer.WriteString("]\n")
	return buffer.Flush()
}
