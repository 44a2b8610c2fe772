package request

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// SandboxPath cleans a path that is absolute, or relative to the workspace, and returns it as an absolute one. An empty one is the workspace.
func SandboxPath(field, name string) (string, error) {
	if err := checkText(field, name, maxPathBytes); err != nil {
		return "", err
	}
	switch parts := strings.Split(name, "/"); {
	case slices.Contains(parts, ".."):
		return "", problem.Invalid(field, `%q has ".." in it; write the path plainly, from the workspace or from /`, problem.Shorten(name))
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxNameBytes }):
		return "", problem.Invalid(field, "a file's name is longer than %d bytes", maxNameBytes)
	case path.IsAbs(name):
		return path.Clean(name), nil
	}
	return path.Join(runner.Workspace, name), nil
}

// FilePath is [SandboxPath] for a path that must have a name of its own, unlike the workspace and the root.
func FilePath(field, name string) (string, error) {
	clean, err := SandboxPath(field, name)
	if err == nil && (clean == runner.Workspace || clean == "/") {
		return "", errNoFileName(field, name)
	}
	return clean, err
}

// RegularFilePath is [FilePath] for a path that must not be spelled as a folder.
func RegularFilePath(field, name string) (string, error) {
	clean, err := FilePath(field, name)
	if err == nil && strings.HasSuffix(name, "/") {
		return "", errNoFileName(field, name)
	}
	return clean, err
}

func errNoFileName(field, name string) error {
	return problem.Invalid(field, "%q does not name a file", problem.Shorten(name))
}

// shortPath is [RegularFilePath], but relative to the workspace if it lies inside it.
func shortPath(field, name string) (string, error) {
	clean, err := RegularFilePath(field, name)
	return strings.TrimPrefix(clean, runner.Workspace+"/"), err
}

// workspacePath is [shortPath] for a path that must lie inside the workspace.
func workspacePath(field, name string) (string, error) {
	short, err := shortPath(field, name)
	if path.IsAbs(short) {
		return "", problem.Invalid(field, "%q leaves the workspace; use a relative path", problem.Shorten(name))
	}
	return short, err
}

// Within reports whether a clean path is folder or lies below it.
func Within(name, folder string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
}

// ParseMode reads permission bits. An empty mode is 0, which leaves them to the default.
func ParseMode(field string, mode client.Mode) (fs.FileMode, error) {
	if mode == "" {
		return 0, nil
	}
	bits, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(string(mode)), "0o"), 8, 9)
	if err != nil || bits == 0 {
		return 0, problem.Invalid(field, `want permission bits in octal, from "0001" to "0777", such as "0755"; a bare number is read as decimal`)
	}
	return fs.FileMode(bits), nil
}

func parseFiles(r *Parsed, body client.Request) error {
	if len(body.Files) > maxFiles {
		return problem.Invalid("/files", "more than %d files; send an archive", maxFiles)
	}
	r.Files = make(map[string][]byte, len(body.Files))
	for i, file := range body.Files {
		field := item("/files", i)
		name, err := shortPath(field+"/path", file.Path)
		if err != nil {
			return err
		}
		if _, twice := r.Files[name]; twice {
			return problem.Invalid(field+"/path", "%q is given twice", problem.Shorten(name))
		}
		mode, err := ParseMode(field+"/mode", file.Mode)
		if err != nil {
			return err
		}
		if r.Files[name], err = DecodeBytes(field+"/content", field+"/encoding", file.Content, file.Encoding); err != nil {
			return err
		}
		r.Facts.Program.Files = append(r.Facts.Program.Files, runner.File{Path: name, SizeBytes: int64(len(r.Files[name])), Mode: int64(mode)})
	}
	for i, file := range r.Facts.Program.Files {
		for dir := path.Dir(file.Path); dir != path.Dir(dir); dir = path.Dir(dir) {
			if _, isFile := r.Files[dir]; isFile {
				return problem.Invalid(item("/files", i)+"/path", "%q is both a file and a folder", problem.Shorten(dir))
			}
		}
	}
	return nil
}
