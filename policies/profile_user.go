package policies

import (
	"cmp"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

const rootUser = "0:0"

// applyUser sets the container's user and capabilities. With root, the profile's are all that it
// starts with, so the request's cap_drop takes from those, and its user is the program's.
func (p *profile) applyUser(c *runner.Container, in *Input) {
	asked := &in.Request.Container
	if !p.Root {
		c.User = valueOr(asked.User, c.User)
		if !predatesShm(in) {
			c.User = numericRoot(c.User)
		}
		c.CapDrop, c.CapAdd = slices.Clone(valueOr(asked.CapDrop, c.CapDrop)), slices.Clone(asked.CapAdd)
		return
	}
	dropped := valueOr(asked.CapDrop, nil)
	kept := slices.DeleteFunc(slices.Clone(c.CapAdd), func(name string) bool { return hasCapability(dropped, name) })
	c.CapAdd = slices.Compact(slices.Sorted(slices.Values(append(kept, asked.CapAdd...))))
	if !canSwitchUser(c) {
		if c.User = askedUser(&in.Request); c.User != rootUser {
			c.CapAdd = slices.Clone(asked.CapAdd) // The profile's capabilities are root's alone.
		}
	}
}

// programUser is the user to which the guest switches for the program. It is empty if the program runs as the container's.
func (p *profile) programUser(in *Input) string {
	if (p.Root || in.Sandbox != nil && !predatesShm(in)) && canSwitchUser(&in.Spec.Container) {
		return askedUser(&in.Request)
	}
	return ""
}

func askedUser(request *Request) string {
	return numericRoot(cmp.Or(request.Program.User, valueOr(request.Container.User, ""), request.DefaultUser, rootUser))
}

// numericRoot gives root the one spelling that a back end takes, and leaves any other user as it is.
func numericRoot(user string) string {
	switch user {
	case "root", "0", "root:root", "0:root", "root:0":
		return rootUser
	}
	return user
}

func canSwitchUser(c *runner.Container) bool {
	return c.User == rootUser && hasCapability(c.CapAdd, "SETUID") && hasCapability(c.CapAdd, "SETGID")
}

func hasCapability(list []string, name string) bool {
	return slices.Contains(list, name) || slices.Contains(list, "ALL")
}
