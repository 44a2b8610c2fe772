package e2b

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// keepAlive is how long a stream may be silent. It keeps proxies and clients from closing it.
const keepAlive = 15 * time.Second

// rawMessage is a request as it came. The door decodes it, so that a refusal is worded and recorded like any other.
type rawMessage []byte

// jsonCodec lets Connect carry plain Go values, so no schema is needed. Its value is its name.
type jsonCodec string

func (c jsonCodec) Name() string                    { return string(c) }
func (jsonCodec) Marshal(value any) ([]byte, error) { return wire.Marshal(value) }

func (jsonCodec) Unmarshal(data []byte, into any) error {
	*into.(*rawMessage) = slices.Clone(data)
	return nil
}

func rpcOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		// A compressed request could hold more than its caller's share has room for.
		connect.WithCompression("gzip", nil, nil), connect.WithReadMaxBytes(request.MaxBodyBytes),
	)
}

// rpcCall is a call on its way through Connect.
type rpcCall struct {
	*call
	handled bool
}

type rpcKey struct{}

func rpcRoute(d *door, procedure string, handler http.Handler) route {
	return route{"POST " + procedure, rpc, func(k *call) error {
		body, err := k.readBody()
		if err != nil {
			return err
		}
		passed := &rpcCall{call: k}
		r := k.Request().WithContext(context.WithValue(k.ctx, rpcKey{}, passed))
		r.Body = io.NopCloser(bytes.NewReader(body))
		if handler.ServeHTTP(k.Response(), r); !passed.handled {
			// Connect has answered already.
			_ = d.refuse(k, problem.New(http.StatusBadRequest, "invalid_rpc", "the request is not one Connect message in JSON, with no compression"))
		}
		return nil
	}}
}

// answer decodes a message, and has handle answer it. An error that is Connect's own already is no refusal.
func answer[Request any](ctx context.Context, d *door, message *rawMessage, handle func(*call, Request) error) error {
	passed := ctx.Value(rpcKey{}).(*rpcCall)
	k := passed.call
	passed.handled, k.ctx = true, ctx
	var body Request
	err := k.decode(*message, &body)
	if err == nil {
		err = handle(k, body)
	}
	switch _, own := errors.AsType[*connect.Error](err); {
	case err == nil || own:
		return err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return ctx.Err()
	}
	return rpcError(d.refuse(k, err))
}

func unary[Request any](d *door, procedure string, handle func(*call, Request) (object, error)) route {
	return rpcRoute(d, procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, message *rawMessage) (*object, error) {
		var reply object
		err := answer(ctx, d, message, func(k *call, body Request) (err error) {
			reply, err = handle(k, body)
			return err
		})
		return &reply, err
	}, rpcOptions()))
}

// sender sends one message of a stream.
type sender func(object) error

// serverStream counts the call among its principal's streams, and ends it with its token.
func serverStream[Request any](d *door, procedure string, handle func(*call, Request, sender) error) route {
	return rpcRoute(d, procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, message *rawMessage, to *connect.ServerStream[object]) error {
		return answer(ctx, d, message, func(k *call, body Request) error {
			streaming, stream, err := k.sandbox.OpenStream(ctx, k.who.Principal, false)
			if err != nil {
				return err
			}
			defer stream.Close()
			k.ctx = streaming
			switch err := handle(k, body, func(message object) error { return to.Send(&message) }); {
			case err == nil || streaming.Err() == nil || !k.Response().Committed:
				return err
			case ctx.Err() != nil:
				return endedByClient(ctx)
			}
			return connect.NewError(connect.CodeUnavailable, errors.New("the stream was closed, because its token has ended or the gateway is stopping"))
		})
	}, rpcOptions()))
}

// endedByClient is the ordinary end of a stream that its client has left, or has given a deadline.
func endedByClient(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
	}
	return connect.NewError(connect.CodeCanceled, ctx.Err())
}
