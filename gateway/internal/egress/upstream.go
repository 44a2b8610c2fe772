package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const codeUnreachable = "egress_unreachable"

// carrier moves a program's bytes, through a meter, over a connection that was admitted and made. It must return when ctx ends.
type carrier func(ctx context.Context, upstream net.Conn, m *meter) error

// untilReached tries each address in turn, until one connects. A denial ends the search.
func untilReached(addresses []netip.Addr, try func(netip.Addr) error) (err error) {
	for _, address := range addresses {
		if err = try(address); !problem.Is(err, codeUnreachable) {
			break
		}
	}
	return err
}

// connect has a tunnel decided on and dialled.
func (s *session) connect(to destination, carry carrier) error {
	return untilReached(to.addresses, func(address netip.Addr) error {
		return s.gate.Connect(s.ctx, to.connection(address), func(ctx context.Context, admitted policies.Connection) (admission.Traffic, error) {
			conn, err := s.dial(ctx, s.Settings().Egress, admitted)
			if err != nil {
				return admission.Traffic{}, err
			}
			defer conn.Close()
			ctx, m := s.newMeter(ctx)
			defer m.close()
			return m.result(ctx, carry(ctx, conn, m))
		})
	})
}

// dial connects to the very address that policy saw.
func (s *session) dial(ctx context.Context, settings config.Egress, admitted policies.Connection) (net.Conn, error) {
	address, err := netip.ParseAddr(admitted.Address)
	if err != nil {
		return nil, err
	}
	dialing, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	conn, err := s.dialHost(dialing, settings, admitted.Host, netip.AddrPortFrom(address, uint16(admitted.Port)))
	_, explained := errors.AsType[*problem.Error](err)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case explained:
		return nil, err
	}
	return nil, problem.New(http.StatusBadGateway, codeUnreachable, "the gateway could not connect to %s on port %d", admitted.Host, admitted.Port).Because(err)
}
