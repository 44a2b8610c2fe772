package egress

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func TestGRPCWorksOnAnOpenedConnection(t *testing.T) {
	server, service := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, req *http.Request) { server.ServeHTTP(w, req) })
	conn, err := grpc.NewClient("passthrough:///"+forgeHost+":443", grpc.WithTransportCredentials(credentials.NewTLS(r.trust(""))),
		grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) { return r.tunnel(address), nil }))
	must(t, err)
	defer conn.Close()
	client, ctx := healthpb.NewHealthClient(conn), metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+r.placeholder)

	_, err = client.Check(ctx, &healthpb.HealthCheckRequest{})
	must(t, err)
	if seen := r.reached()[0]; !strings.Contains(seen, r.value) {
		t.Errorf("the host saw %s", seen)
	}
	_, err = client.Check(ctx, &healthpb.HealthCheckRequest{Service: "none"})
	same(t, "the host's error", codes.NotFound, status.Code(err))

	stream, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
	must(t, err)
	for _, want := range []string{"SERVING", "NOT_SERVING"} {
		update, err := stream.Recv()
		must(t, err)
		same(t, "update", want, update.GetStatus().String())
		service.Shutdown()
	}

	_, err = client.Check(metadata.AppendToOutgoingContext(ctx, "x-api-key", "mine"), &healthpb.HealthCheckRequest{})
	if status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), ruleOwnCredentials) {
		t.Errorf("a denial is %v", err)
	}
}
