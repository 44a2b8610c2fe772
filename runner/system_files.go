package runner

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	// PasswdFile is one of the two files of an image that [Container.SystemFiles] reads.
	PasswdFile = "/etc/passwd"
	// GroupFile is the other.
	GroupFile = "/etc/group"
	// MaxSystemFileBytes bounds each of them. A longer one is left as it is.
	MaxSystemFileBytes = 1 << 20
	// CPUFile is where the C library, and most others, count the processors.
	CPUFile = "/sys/devices/system/cpu/online"

	userHome = "/tmp"
	// localHosts is the part of /etc/hosts that is the same in every container.
	localHosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
)

var isHostsName = matcher(`^[[:graph:]]+$`)

// SystemFiles returns the files, by path, that the container has in place of its image's. With them the host, the user and
// the group have names, and the user has a writable home. image returns a file's content, or nil if the image has none;
// it need read only one byte more than [MaxSystemFileBytes].
func (c Container) SystemFiles(image func(path string) []byte) map[string][]byte {
	hosts := localHosts
	if isHostsName(c.Hostname) && c.Hostname != "localhost" {
		hosts += "127.0.0.1\t" + c.Hostname + "\n"
	}
	files := map[string][]byte{"/etc/hosts": []byte(hosts), "/etc/hostname": []byte(c.Hostname + "\n"), "/etc/resolv.conf": {}}
	if uid, gid, ok := c.UserIDs(); ok {
		home := userHome
		if uid == 0 {
			home = "/root"
		}
		const homeField = 5
		files[PasswdFile] = withEntry(image(PasswdFile), fmt.Sprintf("x:%d:%d::%s:/bin/sh", uid, gid, home), uid, func(fields []string) {
			if uid != 0 {
				fields[homeField] = home
			}
		})
		files[GroupFile] = withEntry(image(GroupFile), fmt.Sprintf("x:%d:", gid), gid, func([]string) {})
	}
	maps.DeleteFunc(files, func(name string, content []byte) bool { return content == nil || c.Covers(name) })
	return files
}

// withEntry edits the first entry for an id in a list of users or groups. If there is none, it adds
// one with an unused name and the given other fields. It returns nil if the list stays as it is.
func withEntry(list []byte, others string, id int64, edit func(fields []string)) []byte {
	if len(list) > MaxSystemFileBytes {
		return nil
	}
	text, names, offset := string(list), map[string]bool{}, 0
	for line := range strings.Lines(text) {
		entry := strings.TrimSuffix(line, "\n")
		fields := strings.Split(entry, ":")
		names[fields[0]] = true
		if len(fields) == strings.Count(others, ":")+2 && fields[2] == strconv.FormatInt(id, 10) && fields[0] != "" && !strings.ContainsAny(fields[0], "#+ \t") {
			if edit(fields); strings.Join(fields, ":") == entry {
				return nil
			}
			return slices.Concat(list[:offset], []byte(strings.Join(fields, ":")), list[offset+len(entry):])
		}
		offset += len(line)
	}
	name := "sandbox"
	if id == 0 {
		name = "root"
	}
	for n := 2; names[name]; n++ {
		name = "sandbox" + strconv.Itoa(n)
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return []byte(text + name + ":" + others + "\n")
}

// OnlineCPUs returns the content of [CPUFile] that shows the container's share, or nil if the host has no more than that.
func (c Container) OnlineCPUs(hostCPUs int) []byte {
	switch cpus := c.CPUs(); {
	case cpus >= int64(hostCPUs) || c.Covers(CPUFile):
		return nil
	case cpus == 1:
		return []byte("0\n")
	default:
		return fmt.Appendf(nil, "0-%d\n", cpus-1)
	}
}
