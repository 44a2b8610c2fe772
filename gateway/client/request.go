package client

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"unicode/utf8"
)

// The encodings of bytes in a JSON string.
const (
	EncodingUTF8   = "utf-8"
	EncodingBase64 = "base64"
)

// Request is the body of a run, a decision, a new sandbox, an exec or a cell. A program
// is either Code with its Language, or Command. What is unset comes from the profile.
type Request struct {
	Language      string            `json:"language,omitempty" jsonschema:"language of code: python, shell, javascript, or another that the gateway lists"`
	Code          string            `json:"code,omitempty" jsonschema:"source to run; needs language"`
	Command       []string          `json:"command,omitempty" jsonschema:"program and arguments to run, in place of code"`
	Image         string            `json:"image,omitempty" jsonschema:"a signed image, as repo:tag or repo@digest"`
	Cwd           string            `json:"cwd,omitempty" jsonschema:"working folder: absolute, or relative to the workspace"`
	User          string            `json:"user,omitempty" jsonschema:"USER or USER:GROUP to run as, in a profile that has root"`
	Background    bool              `json:"background,omitempty" jsonschema:"answer at once with a process id, and let the program run for as long as the sandbox lives"`
	TTY           bool              `json:"tty,omitempty" jsonschema:"give the program a terminal"`
	TTYSize       TerminalSize      `json:"tty_size,omitzero" jsonschema:"the size that the terminal starts with"`
	StreamStdin   *bool             `json:"stream_stdin,omitempty" jsonschema:"keep standard input open for the process's input call; the default with background or tty, unless stdin is given"`
	Stdin         string            `json:"stdin,omitempty" jsonschema:"standard input"`
	StdinEncoding string            `json:"stdin_encoding,omitempty" jsonschema:"utf-8 (default) or base64"`
	Env           map[string]string `json:"env,omitempty" jsonschema:"environment variables, each a name with a string; values are not recorded in the clear"`
	Files         []File            `json:"files,omitempty" jsonschema:"files to place in the workspace first"`
	Collect       []string          `json:"collect,omitempty" jsonschema:"patterns of workspace files to return, such as out/*.png"`
	Profile       string            `json:"profile,omitempty" jsonschema:"named set of limits: default, standard, build or workspace"`
	Egress        []string          `json:"egress,omitempty" jsonschema:"host:port pairs to reach through the gateway's proxy"`
	Ports         []int             `json:"ports,omitempty" jsonschema:"TCP ports inside a new sandbox that may be forwarded"`
	Snapshot      string            `json:"snapshot,omitempty" jsonschema:"id of a snapshot from which a new sandbox starts"`
	Secrets       []string          `json:"secrets,omitempty" jsonschema:"secrets to use; each sets a variable to a placeholder that works as the key at the secret's hosts, and adds those hosts to egress"`
	Caches        []string          `json:"caches,omitempty" jsonschema:"package caches to mount read-only"`
	Limits        Limits            `json:"limits,omitzero" jsonschema:"limits that replace the profile's"`
	Container     Container         `json:"container,omitzero" jsonschema:"container settings that replace the profile's"`
	TTL           string            `json:"ttl,omitempty" jsonschema:"lifetime of a new sandbox, such as 10m"`
	Tags          map[string]string `json:"tags,omitempty" jsonschema:"a few short pairs that say what this is for, such as task and user; they are recorded"`
}

// File is a file sent with a request, or collected after it.
type File struct {
	Path     string `json:"path" jsonschema:"absolute, or relative to the workspace"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (default) or base64"`
	Mode     Mode   `json:"mode,omitempty"`
}

// Limits bound a program. Durations are written like "2s" or "500ms".
type Limits struct {
	Memory    Size     `json:"memory,omitempty"`
	Swap      Size     `json:"swap,omitempty"`
	Disk      Size     `json:"disk,omitempty"`
	CPUs      *float64 `json:"cpus,omitempty"`
	PIDs      *int64   `json:"pids,omitempty"`
	CPUTime   string   `json:"cpu_time,omitempty" jsonschema:"such as 2s"`
	Timeout   string   `json:"timeout,omitempty" jsonschema:"wall time, such as 8s"`
	OpenFiles *int64   `json:"open_files,omitempty"`
}

// Container holds the settings of the container. Policy refuses most changes to them.
type Container struct {
	Isolation       *string           `json:"isolation,omitempty" jsonschema:"container, gvisor or microvm"`
	Network         *string           `json:"network,omitempty"`
	User            *string           `json:"user,omitempty" jsonschema:"uid:gid"`
	ReadOnly        *bool             `json:"read_only,omitempty"`
	Privileged      *bool             `json:"privileged,omitempty"`
	NoNewPrivileges *bool             `json:"no_new_privileges,omitempty"`
	Seccomp         *string           `json:"seccomp,omitempty"`
	CapAdd          []string          `json:"cap_add,omitempty"`
	CapDrop         []string          `json:"cap_drop,omitzero"`
	Namespaces      map[string]string `json:"namespaces,omitempty" jsonschema:"mode of pid, ipc, uts, user or cgroup"`
	Devices         []string          `json:"devices,omitempty"`
	Mounts          []Mount           `json:"mounts,omitempty"`
	Tmpfs           []Tmpfs           `json:"tmpfs,omitempty"`
	ShmSize         Size              `json:"shm_size,omitempty"`
}

// Mount asks for a host path inside the container.
type Mount struct {
	Type     string `json:"type,omitempty"`
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Tmpfs asks for a writable folder in memory.
type Tmpfs struct {
	Target string `json:"target"`
	Size   Size   `json:"size,omitempty"`
	Exec   bool   `json:"exec,omitempty"`
	SUID   bool   `json:"suid,omitempty"`
	Dev    bool   `json:"dev,omitempty"`
}

// Size is a number of bytes, such as "64MiB". In JSON it may also be a bare number.
type Size string

// UnmarshalJSON takes a string or a number.
func (s *Size) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(s)) == nil {
		return nil
	}
	var number json.Number
	if json.Unmarshal(data, &number) != nil {
		return errors.New(`want a size such as "64MiB", or a number of bytes`)
	}
	*s = Size(number)
	return nil
}

// Mode is a file's permission bits in octal, such as "0755". In JSON it may also be their value as a number, such as 493.
type Mode string

// UnmarshalJSON takes a string or a number.
func (m *Mode) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(m)) == nil {
		return nil
	}
	var bits uint32
	if json.Unmarshal(data, &bits) != nil {
		return errors.New(`want a mode such as "0755"`)
	}
	*m = ModeOf(fs.FileMode(bits))
	return nil
}

// ModeOf spells bits as a [Mode].
func ModeOf(bits fs.FileMode) Mode { return Mode(fmt.Sprintf("%04o", uint32(bits))) }

// Encode returns data as text for a JSON string: as it is if it is valid UTF-8, else in base64.
// It also uses base64 for data so full of control characters that JSON's escapes would more than double it.
func Encode(data []byte) (text, encoding string) {
	if utf8.Valid(data) && !inflates(data) {
		return string(data), EncodingUTF8
	}
	var encoded strings.Builder
	encoded.Grow(base64.StdEncoding.EncodedLen(len(data)))
	encoder := base64.NewEncoder(base64.StdEncoding, &encoded)
	_, _ = encoder.Write(data) // a Builder takes everything
	_ = encoder.Close()
	return encoded.String(), EncodingBase64
}

// inflates reports whether escapes such as \u0000 would add more than the data's own size, and 4 KiB.
func inflates(data []byte) bool {
	added := 0
	for _, c := range data {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			added += len(`\u0000`) - 1
		}
	}
	return added > len(data)+4<<10
}

// Decode is the reverse of [Encode]. An empty encoding means UTF-8.
func Decode(text, encoding string) ([]byte, error) {
	switch encoding {
	case "", EncodingUTF8:
		return []byte(text), nil
	case EncodingBase64:
		return base64.StdEncoding.DecodeString(text)
	}
	return nil, fmt.Errorf("unknown encoding %.40q: use utf-8 or base64", encoding)
}
