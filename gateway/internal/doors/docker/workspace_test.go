package docker

import (
	"encoding/json"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestPortsDisksAndRuntimesAreChecked(t *testing.T) {
	t.Parallel()
	publish := func(port, ip, hostPort string) string {
		return host(`"PortBindings": {"` + port + `": [{"HostIp": "` + ip + `", "HostPort": "` + hostPort + `"}]}`)
	}
	wantVerdicts(t, newRig(t), map[string][]string{
		"ports.granted": {publish("80/tcp", "", ""), publish("80", "::1", "0"), publish("80/tcp", "0.0.0.0", "8080"), host(`"PortBindings": {"80/tcp": null}`)},
		"isolation.unsupported": {
			publish("80/udp", "", ""), publish("80/tcp", "192.0.2.1", ""), publish("80/tcp", "::", ""), publish("80/tcp", "", "1-2"), host(`"StorageOpt": {"other": "1"}`),
		},
		"invalid_field": {
			publish("0/tcp", "", ""), publish("80/tcp", "name", ""), publish("80/tcp", "", "65536"), host(`"StorageOpt": {"size": "much"}`),
			config(`"Labels": {"sallyport.disk": "2g"}, "HostConfig": {"StorageOpt": {"size": "1g"}}`), config(`"Runtime": "runc", "HostConfig": {"Runtime": "runsc"}`),
		},
		"filesystem.read_only isolation.enforced limits.disk": {host(`"StorageOpt": {"size": "1g"}`), config(`"Labels": {"sallyport.disk": "1GiB"}`)},
		"filesystem.shm_size": {host(`"ShmSize": -1`), host(`"ShmSize": 1073741824`)},
		"allow":               {host(`"ShmSize": 4096`), config(`"Runtime": "runsc"`), config(`"Runtime": "runsc", "HostConfig": {"Runtime": "runsc"}`)},
	})
}

func TestDenialsNameTheFlagsOfAWorkspace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for body, want := range map[string]string{
		config(`"User": "root"`):                               "fix: use --user 65534:65534; for root, use the workspace profile, which the token label workspace=true grants",
		host(`"StorageOpt": {"size": "1g"}`):                   "fix: leave out --storage-opt size and --label sallyport.disk; for a writable root, use the workspace profile",
		host(`"ShmSize": 1073741824`):                          "fix: leave out --shm-size, or raise --memory",
		host(`"PortBindings": {"80/tcp": null}`):               "fix: --publish: leave them out",
		config(`"Volumes": {"/data": {}}`):                     `fix: use --tmpfs "/data" in place of that --volume or --mount; for a volume with no name`,
		config(`"Labels": {"sallyport.profile": "workspace"}`): "the token label workspace=true",
	} {
		if got := r.post(createPath, body).message; !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

// A back end lists changes in sorted order, or folder by folder.
func TestEachFolderAboveAChangeIsListedOnce(t *testing.T) {
	t.Parallel()
	random, names := rand.New(rand.NewPCG(1, 2)), []string{"a", "a.b", "ab", "b"}
	byFolder := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for round := range 200 {
		var added []string
		want := map[string][]int{}
		for range 8 {
			name := ""
			for range 1 + random.IntN(3) {
				name += "/" + names[random.IntN(len(names))]
			}
			for added = append(added, name); name != "/"; name = path.Dir(name) {
				want[name] = []int{kindChanged}
			}
		}
		slices.SortFunc(added, []func(a, b string) int{strings.Compare, byFolder}[round%2])
		var text strings.Builder
		list := changeList{to: &text}
		for _, name := range slices.Compact(added) {
			want[name] = []int{kindAdded}
			must(t, list.add(runner.Change{Path: name, Kind: runner.ChangeAdded}))
		}
		var listed []struct {
			Path string
			Kind int
		}
		must(t, json.Unmarshal([]byte("["+text.String()+"]"), &listed))
		got := map[string][]int{}
		for _, c := range listed {
			got[c.Path] = append(got[c.Path], c.Kind)
		}
		if diff := gocmp.Diff(want, got); diff != "" {
			t.Fatalf("with %q: %s", added, diff)
		}
	}
}
