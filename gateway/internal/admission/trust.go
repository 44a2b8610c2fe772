package admission

import "github.com/sallyport-dev/sallyport/gateway/internal/authority"

// Authority signs the certificates of the container's opened hosts. It is nil if there are none.
func (c *Container) Authority() *authority.Authority { return c.authority }
