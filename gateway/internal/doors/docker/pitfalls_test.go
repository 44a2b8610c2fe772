package docker

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// Each test here is a way in which a checker in front of Docker has been bypassed.

const createPath = "/v1.44/containers/create"

func config(members string) string { return `{"Image": "app", ` + members + `}` }

func host(members string) string { return config(`"HostConfig": {` + members + `}`) }

// wantVerdict also checks that the engine receives a request only if it was allowed.
func wantVerdict(t *testing.T, what string, got exchange, want string) {
	t.Helper()
	if got.verdict() != want {
		t.Errorf("%.200s: got %q, want %q: %s", what, got.verdict(), want, got.message)
	}
	if allowed := want == "allow"; allowed != (len(got.created) == 1) || (!allowed && got.status/100 != 4) {
		t.Errorf("%.200s: the answer was %d, and the engine got %q", what, got.status, got.created)
	}
}

// wantVerdicts takes create bodies, by the verdict that each must get.
func wantVerdicts(t *testing.T, r *rig, bodies map[string][]string) {
	t.Helper()
	for want, list := range bodies {
		for _, body := range list {
			got := r.post(createPath, body)
			wantVerdict(t, body, got, want)
			if len(got.created) > 0 {
				wantEngineGotWhatRegoSaw(t, got)
			}
		}
	}
}

func TestTheCheckerAndTheEngineReadOneRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	privileged := host(`"Privileged": true`)
	t.Run("an empty, oversized or undecodable body", func(t *testing.T) {
		padded := privileged + strings.Repeat(" ", request.MaxBodyBytes)
		wantVerdicts(t, r, map[string][]string{
			"invalid_json":      {"", "null", "[]", privileged[:20], config(`"User": ""`) + privileged, config("\"User\": \"\xff\""), "\xff\xfe{\x00}\x00"},
			"json_too_deep":     {config(`"Shell": ` + strings.Repeat("[", 40) + strings.Repeat("]", 40))},
			"request_too_large": {padded},
			"allow":             {"\uFEFF" + config("\r\n\"User\": \"\"")},
		})
		for body, want := range map[string]string{padded: "request_too_large", privileged: "privileges.privileged"} {
			chunked := httptest.NewRequest(http.MethodPost, prefix+createPath, strings.NewReader(body))
			chunked.ContentLength = -1
			wantVerdict(t, "a body of no stated length", r.send(chunked), want)
		}
	})
	t.Run("a charset, or another media type", func(t *testing.T) {
		for _, mediaType := range []string{"application/json; charset=utf-8", "application/json;charset=UTF-16", "Application/JSON", "text/plain", ""} {
			wantVerdict(t, mediaType, r.post(createPath, privileged, "Content-Type", mediaType), "privileges.privileged")
		}
	})
	t.Run("letter case and repeated keys", func(t *testing.T) {
		wantVerdicts(t, r, map[string][]string{
			"unknown_field": {
				config(`"hostconfig": {"Privileged": true}`), host(`"privileged": true`), host(`"Privileged": false, "PRIVILEGED": true`),
				config(`"Uſer": "0"`), config(`"User": "1:1", "user": ""`),
			},
			"duplicate_field":       {host(`"Privileged": false, "Privileged": true`), config(`"HostConfig": {}, "Host\u0043onfig": {}`), config(`"Labels": {"a": "", "a": ""}`)},
			"privileges.privileged": {host(`"\u0050rivileged": true`)},
		})
	})
	t.Run("integers that a float would change", func(t *testing.T) {
		wantVerdicts(t, r, map[string][]string{
			"invalid_field": {
				host(`"Memory": 9007199254740993`), host(`"PidsLimit": 18446744073709551632`), host(`"Memory": 6.7108864e7`),
				host(`"NanoCpus": -9223372036854775808`), host(`"Memory": "67108864"`),
			},
			"allow": {host(`"Memory": 67108865`)},
		})
	})
	t.Run("HostConfig's fields at the top level", func(t *testing.T) {
		wantVerdicts(t, r, map[string][]string{
			"unknown_field": {config(`"Privileged": true`), config(`"Binds": ["ROOT/private:/in"]`), config(`"Memory": 1`), config(`"Cpuset": "0"`), config(`"VolumesFrom": ["box"]`)},
			"allow":         {config(`"VolumesFrom": []`), config(`"MaskedPaths": []`)},
		})
	})
	t.Run("HostConfig on start", func(t *testing.T) {
		r.createBox(t)
		for _, body := range []string{`{"Privileged": true}`, `{"HostConfig": {"Binds": ["ROOT/private:/in"]}}`} {
			wantVerdict(t, body, r.post("/v1.24/containers/box/start", body), "unknown_field")
			wantVerdict(t, body, r.post("/v1.23/containers/box/start", body), "api_too_old")
		}
	})
	t.Run("parameters in a form, or settings in the query", func(t *testing.T) {
		wantVerdict(t, "a form", r.post("/images/create?fromImage=app", "fromSrc=-", "Content-Type", "Application/X-WWW-Form-URLEncoded; a=b"), "form_body")
		const parts = "--b\r\nContent-Disposition: form-data; name=\"fromImage\"\r\n\r\napp\r\n--b--\r\n"
		wantVerdict(t, "a form in parts", r.post("/images/create", parts, "Content-Type", "multipart/form-data; boundary=b"), "endpoint_not_served")
		got := r.post(createPath+"?Privileged=1&User=0", host(""))
		wantVerdict(t, "a query", got, "allow")
		wantEngineGotWhatRegoSaw(t, got)
	})
	t.Run("other spellings of a path", func(t *testing.T) {
		for want, paths := range map[string][]string{
			"privileges.privileged": {"/containers/create", "/v1.999/containers/create", "/containers/%63reate", "/%761.44/containers/create"},
			"endpoint_not_served":   {"/v1.44.0/containers/create", "/v1.44/v1.44/containers/create", "/v2.0/containers/create", "/Containers/Create", "/containers/%2563reate"},
			"invalid_path":          {"/containers/./create", "/_ping/../containers/create", "/_ping/%2e%2e/containers/create", "//containers/create", "/containers%2Fcreate", "/containers/create/"},
		} {
			for _, path := range paths {
				wantVerdict(t, path, r.post(path, privileged), want)
			}
		}
	})
	t.Run("a field that nobody has heard of", func(t *testing.T) {
		wantVerdicts(t, r, map[string][]string{
			"unknown_field": {
				config(`"Novel": 1`), host(`"Novel": {"Deep": false}`), host(`"LogConfig": {"Novel": "x"}`), host(`"Ulimits": [{"Name": "core", "Novel": true}]`),
				host(`"Mounts": [{"Type": "tmpfs", "Target": "/x", "TmpfsOptions": {"Novel": [0]}}]`), config(`"NetworkingConfig": {"EndpointsConfig": {"default": {"Novel": 1}}}`),
			},
			"allow": {config(`"Novel": null`), host(`"A": 0, "B": "", "C": false, "D": [], "E": {}`)},
		})
	})
}

// bind asks for one mount in both of Docker's ways.
func bind(sources ...string) (bodies []string) {
	for _, source := range sources {
		bodies = append(bodies, host(`"Binds": ["`+source+`:/in:ro"]`), host(`"Mounts": [{"Type": "bind", "Source": "`+source+`", "Target": "/in", "ReadOnly": true}]`))
	}
	return bodies
}

func TestEveryKindOfMountIsChecked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for name, bodies := range map[string]map[string][]string{
		"Binds and Mounts alike": {
			"allow":            bind("ROOT/srv/in", "ROOT/srv/alias", "ROOT/srv/input/../in/"),
			"mounts.host_path": bind("ROOT/private", "ROOT/absent"),
			"mounts.read_only": {host(`"Binds": ["ROOT/srv/in:/in"]`), host(`"Binds": ["ROOT/srv/in:/in:ro,rw"]`), host(`"Mounts": [{"Type": "bind", "Source": "ROOT/srv/in", "Target": "/in"}]`)},
		},
		"volumes, images, subpaths and options": {
			"mounts.type":           {host(`"Binds": ["data:/in:ro"]`), config(`"Volumes": {"/in": {}}`), host(`"Mounts": [{"Type": "image", "Source": "app", "Target": "/in", "ReadOnly": true}]`)},
			"isolation.unsupported": {host(`"VolumesFrom": ["box"]`), host(`"VolumeDriver": "x"`), host(`"Binds": ["ROOT/srv/in:/in:ro,rshared"]`), host(`"Binds": ["ROOT/srv/in:/in:ro,Z"]`)},
			"isolation.unsupported mounts.type": {
				host(`"Mounts": [{"Type": "volume", "Source": "data", "Target": "/in", "VolumeOptions": {"Subpath": "x"}}]`),
				host(`"Mounts": [{"Type": "image", "Source": "app", "Target": "/in", "ImageOptions": {"Subpath": "x"}}]`),
				host(`"Mounts": [{"Type": "volume", "Target": "/in", "VolumeOptions": {"DriverConfig": {"Name": "local", "Options": {"type": "none", "r": "bind", "device": "ROOT/private"}}}}]`),
			},
		},
		"tmpfs options": {
			"allow": {host(`"Tmpfs": {"/x": "exec,noexec,size=1m"}`), host(`"Mounts": [{"Type": "tmpfs", "Target": "/x", "TmpfsOptions": {"SizeBytes": 4096}}]`)},
			"filesystem.tmpfs_options": {
				host(`"Tmpfs": {"/x": "noexec,exec"}`), host(`"Tmpfs": {"/x": "suid"}`), host(`"Tmpfs": {"/x": "dev"}`),
				host(`"Mounts": [{"Type": "tmpfs", "Target": "/x", "TmpfsOptions": {"Options": [["exec"]]}}]`),
			},
			"filesystem.tmpfs_size": {host(`"Tmpfs": {"/x": "size=0"}`), host(`"Tmpfs": {"/x": "size=1m,size=1g"}`)},
			"isolation.unsupported": {host(`"Tmpfs": {"/x": "size=100%"}`), host(`"Tmpfs": {"/x": "rbind"}`), host(`"Tmpfs": {"/x": "uid=0"}`)},
			"mounts.target":         {host(`"Tmpfs": {"/": ""}`), host(`"Tmpfs": {"/x/../proc": ""}`), host(`"Tmpfs": {"/.sallyport": ""}`)},
		},
		"an engine's socket, even if listed and read-only": {
			"mounts.engine_socket": bind("ROOT/engine/run/e", "ROOT/engine/run", "ROOT/engine", "ROOT/shortcut",
				"ROOT/other/containerd.sock", "ROOT/other/podman.sock", "ROOT/other/docker.sock"),
			"mounts.engine_socket mounts.state_folder": bind("ROOT"),
		},
		"a prefix of a listed path, and a link below it": {
			"mounts.host_path": bind("ROOT/srv/input", "ROOT/srv", "ROOT/srv/in/out", "ROOT/srv/in/../../private", "ROOT/srv/in/out/../private"),
		},
	} {
		t.Run(name, func(t *testing.T) { wantVerdicts(t, r, bodies) })
	}
}

func TestEverySpellingOfAPrivilegeOrLimitIsChecked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	each := func(wrap func(string) string, before, after string, values ...string) (bodies []string) {
		for _, value := range values {
			bodies = append(bodies, wrap(before+value+after))
		}
		return bodies
	}
	for name, bodies := range map[string]map[string][]string{
		"capabilities": {
			"capabilities.none_added": each(host, `"CapDrop": ["ALL"], "CapAdd": `, "", `["ALL"]`, `["all"]`, `["chown"]`, `["CAP_CHOWN"]`, `["Cap_Chown"]`, `"CHOWN"`),
			"capabilities.drop_all":   {host(`"CapDrop": ["NET_RAW"]`)},
			"allow":                   each(host, `"CapDrop": `, "", `["all"]`, `"ALL"`, `["CAP_ALL", "chown"]`, `[]`),
		},
		"security options": {
			"privileges.seccomp":           each(host, `"SecurityOpt": [`, "]", `"seccomp=unconfined"`, `"seccomp:unconfined"`, `"seccomp=builtin", "seccomp={}"`),
			"privileges.no_new_privileges": each(host, `"SecurityOpt": ["no-new-privileges", "no-new-privileges`, `"]`, "=false", ":false", "=0", ":F"),
			"isolation.unsupported":        each(host, `"SecurityOpt": ["`, `"]`, "apparmor=unconfined", "label:disable", "disable", "systempaths=unconfined", "no-new-privileges=maybe"),
			"allow":                        each(host, `"SecurityOpt": [`, "]", `"no-new-privileges:false", "no-new-privileges=true"`, `"seccomp:unconfined", "seccomp=builtin"`),
		},
		"masked paths": {"isolation.unsupported": each(host, "", "", `"MaskedPaths": []`, `"ReadonlyPaths": []`, `"MaskedPaths": ["/x"]`)},
		"users": {
			"user.non_root": each(config, `"User": "`, `"`, "0", "00", "root", "root:x", "toor", "0:1", "1:0", "1:00", "+0:1", "1000", ":", "4294967296:1", `1:1\n`),
			// The image's user is root, and an empty one gets the profile's.
			"allow": each(config, `"User": "`, `"`, "", "1000:1000"),
		},
		"fields that were never looked at": {
			"isolation.unsupported": append(each(host, "", "",
				`"Runtime": "other"`, `"CgroupParent": "x"`, `"GroupAdd": ["0"]`, `"Sysctls": {"a": "b"}`, `"DeviceRequests": [{"Count": -1}]`,
				`"DeviceCgroupRules": ["a"]`, `"LogConfig": {"Type": "syslog"}`, `"LogConfig": {"Config": {"a": "b"}}`, `"OomKillDisable": true`),
				config(`"NetworkingConfig": {"EndpointsConfig": {"other": {}}}`), config(`"NetworkingConfig": {"EndpointsConfig": {"default": {"Links": ["a"]}}}`)),
			"devices.none": {host(`"Devices": [{"PathOnHost": "ROOT/private"}]`), host(`"Devices": [{}]`)},
			"namespaces.host": each(host, "", "", `"UsernsMode": "host"`, `"PidMode": "container:box"`, `"IpcMode": "container:box"`, `"IpcMode": "shareable"`,
				`"UTSMode": "host"`, `"CgroupnsMode": "host"`),
			"namespaces.host network.none": {host(`"NetworkMode": "container:box"`), host(`"NetworkMode": "host"`)},
			"network.none":                 {config(`"NetworkDisabled": true, "HostConfig": {"NetworkMode": "bridge"}`)},
			"allow":                        {host(`"Runtime": "runsc"`)},
		},
		"no limit": {
			"limits.memory":     {host(`"Memory": -1`)},
			"limits.pids":       {host(`"PidsLimit": -1`)},
			"limits.cpus":       {host(`"CpuQuota": -1`), host(`"NanoCpus": -1`), host(`"NanoCpus": 1`), host(`"CpuQuota": 50000, "CpuPeriod": 1000`)},
			"limits.swap":       {host(`"MemorySwap": -1`), host(`"Memory": 67108864, "MemorySwap": 134217728`)},
			"limits.open_files": {host(`"Ulimits": [{"Name": "nofile", "Soft": -1, "Hard": -1}]`)},
			"limits.cpu_time":   {host(`"Ulimits": [{"Name": "cpu", "Soft": -1, "Hard": -1}]`)},
			// A 0 gets the profile's limit, and swap that is not set is none.
			"allow": {host(`"Memory": 0, "PidsLimit": 0, "NanoCpus": 0, "CpuQuota": 0`), host(`"Memory": 67108864`)},
		},
	} {
		t.Run(name, func(t *testing.T) { wantVerdicts(t, r, bodies) })
	}
	t.Run("an update after the check", func(t *testing.T) {
		r.createBox(t)
		wantVerdict(t, "update", r.post("/containers/box/update", `{"Memory": -1}`), "endpoint_not_served")
	})
	t.Run("a limit that the engine drops with a warning", func(t *testing.T) {
		r.mu.Lock()
		r.warning = "Your kernel does not support swap limit capabilities"
		r.mu.Unlock()
		got := r.post(createPath, host(""))
		if got.status != http.StatusServiceUnavailable || !strings.Contains(got.message, "cannot enforce") || strings.Contains(got.message, "kernel") {
			t.Errorf("got %d %s", got.status, got.message)
		}
	})
}
