package admission

import (
	"context"
	_ "embed" // for nodeProxy
	"fmt"
	"net"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
)

// nodeProxy makes Node's own clients honour the proxy variables.
//
//go:embed node_proxy.cjs
var nodeProxy string

const (
	nodeProxyPath = "/dev/shm/.sallyport/proxy.cjs"
	// nodeProxyRoom is the least /dev/shm that is sure to hold the script: one page of the largest kind.
	nodeProxyRoom = 64 << 10
)

// proxyVariables are the variables by which most programs find the egress proxy.
func proxyVariables() map[string]string {
	const proxy, direct = "http://" + runner.ProxyAddress, "localhost,127.0.0.1,::1"
	return map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": direct,
		"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct,
	}
}

// proxyOptions points Node and the JVM at the proxy. Options that were given come last, and so win.
func proxyOptions(given map[string]string, container runner.Container) map[string]string {
	host, port, _ := net.SplitHostPort(runner.ProxyAddress) // it is a constant
	env := map[string]string{
		// By default the JVM reaches loopback directly.
		"JAVA_TOOL_OPTIONS": fmt.Sprintf("-Dhttp.proxyHost=%[1]s -Dhttp.proxyPort=%[2]s -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]s", host, port),
		"NODE_OPTIONS":      "",
	}
	// Node does not start if the file is missing.
	if container.ShmBytes >= nodeProxyRoom {
		env["NODE_OPTIONS"] = "--require=" + nodeProxyPath
	}
	for name, ours := range env {
		env[name] = strings.TrimSpace(ours + " " + given[name])
	}
	return env
}

// placeNodeProxy writes the script that NODE_OPTIONS names.
func (c *Container) placeNodeProxy(ctx context.Context) error {
	if c.Spec.Container.ShmBytes < nodeProxyRoom {
		return nil
	}
	entry := runner.Entry{Path: nodeProxyPath, Size: int64(len(nodeProxy)), Mode: 0o444}
	if err := c.sandbox.Put(ctx, entry, strings.NewReader(nodeProxy)); err != nil {
		return fmt.Errorf("writing %s: %w", nodeProxyPath, err)
	}
	return nil
}
