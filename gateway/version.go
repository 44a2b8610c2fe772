package gateway

import "runtime/debug"

// Version is the release that this program was built from, or "(devel)".
func Version() string {
	const module = "github.com/sallyport-dev/sallyport"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, candidate := range append(info.Deps, &info.Main) {
			if candidate.Path == module && candidate.Version != "" {
				return candidate.Version
			}
		}
	}
	return "(devel)"
}
