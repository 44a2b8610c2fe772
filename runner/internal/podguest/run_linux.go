package podguest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// Run runs the mode that args name. It calls supervise once the standard streams are the gateway's.
func Run(args []string, supervise func(deadline time.Time) error) error {
	switch {
	case len(args) == 3 && args[0] == Await:
		return await(args[1], args[2], supervise)
	case len(args) == 1 && args[0] == HandOver:
		return handOver()
	case len(args) == 2 && args[0] == Install:
		return install(args[1])
	case len(args) == 2 && args[0] == Listen:
		return listen(args[1])
	case len(args) > 1 && args[0] == Dial:
		return dial(args[1:])
	}
	return fmt.Errorf("%s %q is not known to this guest; push the sandbox image of the gateway's release", Flag, args)
}

func install(folder string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	copied, err := os.OpenFile(filepath.Join(folder, "guest"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, self)
	private, cover := filepath.Join(folder, PrivateFile), filepath.Join(folder, CoverLink)
	return errors.Join(err, copied.Close(), os.MkdirAll(filepath.Dir(private), 0o700), os.WriteFile(private, nil, 0o600),
		os.MkdirAll(filepath.Dir(cover), 0o755), os.Symlink(filepath.Join("../..", filepath.Dir(PrivateFile)), cover))
}
