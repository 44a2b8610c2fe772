package admission

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

func TestEnvironmentIsNamedBeforePolicyAndCompletedAfter(t *testing.T) {
	type env = map[string]string
	const unset, script = "(unset)", "--require=" + nodeProxyPath
	const java = "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=3128 -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128"
	opened := []string{"pkg.example.org:443"}
	for name, c := range map[string]struct {
		action, user           string
		image                  []string
		sandbox, request, want env
		shm                    int64
		opened                 []string
	}{
		"defaults":               {shm: 1 << 20, want: env{"GOMAXPROCS": "2", "MKL_NUM_THREADS": "2", "HOME": "/tmp", "NODE_OPTIONS": script}},
		"counts that were given": {image: []string{"GOMAXPROCS=7"}, sandbox: env{"OMP_NUM_THREADS": "3"}, want: env{"GOMAXPROCS": "7", "OMP_NUM_THREADS": "3", "MKL_NUM_THREADS": unset, "RAYON_NUM_THREADS": "2"}},
		"a user":                 {user: "0:0", want: env{"HOME": ""}},
		"the image's home":       {user: "0:0", image: []string{"HOME=/tmp"}, want: env{"HOME": "/tmp"}},
		"the sandbox's home":     {user: "0:0", sandbox: env{"HOME": "/a"}, want: env{"HOME": "/a"}},
		"the request's home":     {user: "0:0", request: env{"HOME": "/b"}, want: env{"HOME": "/b"}},
		"the image's options":    {shm: 1 << 20, image: []string{"NODE_OPTIONS=--a"}, want: env{"NODE_OPTIONS": script + " --a"}},
		"no room for the script": {shm: 4096, request: env{"NODE_OPTIONS": "--b"}, want: env{"NODE_OPTIONS": "--b"}},
		"other proxies":          {image: []string{"HTTP_PROXY=image"}, request: env{"HTTPS_PROXY": "own"}, want: env{"HTTP_PROXY": "http://" + runner.ProxyAddress, "HTTPS_PROXY": "own"}},
		"no opened host":         {image: []string{"PIP_CERT=/a"}, want: env{"PIP_CERT": "/a", "SSL_CERT_FILE": unset, "APT_CONFIG": unset, "JAVA_TOOL_OPTIONS": java}},
		"an opened host": {opened: opened, want: env{
			"SSL_CERT_FILE": bundlePath, "REQUESTS_CA_BUNDLE": bundlePath, "CURL_CA_BUNDLE": bundlePath, "PIP_CERT": bundlePath, "GIT_SSL_CAINFO": bundlePath,
			"CARGO_HTTP_CAINFO": bundlePath, "AWS_CA_BUNDLE": bundlePath, "NODE_EXTRA_CA_CERTS": authorityPath, "APT_CONFIG": aptConfigPath,
			"npm_config_cafile": unset, "JAVA_TOOL_OPTIONS": javaTrustOption + " " + java,
		}},
		"the image's roots": {
			opened: opened, image: []string{"PIP_CERT=/a", "NODE_EXTRA_CA_CERTS=/b", "npm_config_cafile=/c", "CURL_CA_BUNDLE=", "APT_CONFIG=/d"}, sandbox: env{"PIP_CERT": "/a"},
			want: env{"PIP_CERT": bundlePath, "NODE_EXTRA_CA_CERTS": bundlePath, "npm_config_cafile": bundlePath, "CURL_CA_BUNDLE": bundlePath, "APT_CONFIG": "/d"},
		},
		"the caller's roots": {
			opened: opened, image: []string{"PIP_CERT=/a"}, sandbox: env{"PIP_CERT": "/b"}, request: env{"SSL_CERT_FILE": "/c", "JAVA_TOOL_OPTIONS": "-Da"},
			want: env{"PIP_CERT": "/b", "SSL_CERT_FILE": "/c", "CURL_CA_BUNDLE": bundlePath, "JAVA_TOOL_OPTIONS": javaTrustOption + " " + java + " -Da"},
		},
		"a connection": {action: policies.ActionConnect, opened: opened, want: env{"PIP_CERT": unset, "GOMAXPROCS": unset, "NODE_OPTIONS": unset}},
	} {
		t.Run(name, func(t *testing.T) {
			r := &evaluation{image: &signing.Image{Settings: signing.Settings{Env: c.image}}, opened: c.opened}
			r.req = Request{action: cmp.Or(c.action, policies.ActionExec), in: &Container{env: c.sandbox}}
			r.req.Env, r.req.Facts.Program.Egress = c.request, []string{"pkg.example.org:443"}
			r.env = r.environment()
			named := slices.Sorted(maps.Keys(r.env))
			spec := &r.input.Spec
			spec.Container.Limits.Millicores, spec.Container.ShmBytes, spec.Program.User = 1500, c.shm, c.user
			r.completeEnvironment()
			if names := slices.Sorted(maps.Keys(r.env)); !slices.Equal(names, named) {
				t.Errorf("policy saw %q, and the program gets %q", named, names)
			}
			for name, want := range c.want {
				if got, set := r.env[name]; set && got != want || !set && want != unset {
					t.Errorf("%s is %q (set: %t), want %q", name, got, set, want)
				}
			}
		})
	}
}
