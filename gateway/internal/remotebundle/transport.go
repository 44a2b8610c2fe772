package remotebundle

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"

	registry "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// failure is an error whose text is ours, and so may be logged and recorded.
type failure string

func (f failure) Error() string { return string(f) }

// errPlainHTTP is not a failure, which would hide the real one: the registry library tries HTTP after HTTPS has failed.
var errPlainHTTP = errors.New("it leads to plain HTTP, which is refused")

var errTooLarge = failure(fmt.Sprintf("the answer is larger than %d MiB", MaxBytes>>20))

func statusFailure(status int) error {
	advice := map[int]string{
		http.StatusUnauthorized: "; check the token or the registry's credentials", http.StatusForbidden: "; check the token or the registry's credentials",
		http.StatusNotFound: "; check the name",
	}[status]
	return failure(fmt.Sprintf("the server answered %d%s", status, advice))
}

// explain replaces an error, whose text may quote a URL, a response or a port that changes, with its kind.
func explain(err error) error {
	if known, ok := errors.AsType[failure](err); ok {
		return known
	}
	if refused, ok := errors.AsType[*registry.Error](err); ok {
		return statusFailure(refused.StatusCode)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failure("the server's certificate is not trusted, has expired or is for another name; name a private CA in policy.bundle_ca, or with --ca")
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return failure("the server does not use TLS, and plain HTTP is refused")
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return failure("the server's name cannot be resolved")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return failure("the connection failed: " + errno.Error())
	}
	switch timeout, ok := errors.AsType[net.Error](err); {
	case errors.Is(err, errPlainHTTP):
		return errPlainHTTP
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case ok && timeout.Timeout():
		return failure("the server did not answer in time")
	}
	return failure("the server's answer was cut short, damaged or not understood")
}

// restrictedTransport carries every request, redirects and a registry's tokens included.
type restrictedTransport struct{ next *http.Transport }

func newTransport(caFile string) (restrictedTransport, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		text, err := textfile.Read(caFile)
		if err != nil {
			return restrictedTransport{}, err
		}
		// The system's stay, since a registry may keep its blobs with a public service.
		if settings.RootCAs, err = textfile.SystemCertPoolWith(caFile, text); err != nil {
			return restrictedTransport{}, err
		}
	}
	// Without DisableCompression, a server that labels a .tar.gz as compressed would have it unpacked on the way.
	return restrictedTransport{&http.Transport{TLSClientConfig: settings, Proxy: http.ProxyFromEnvironment, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10}}, nil
}

func (t restrictedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errPlainHTTP
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, explain(err)
	}
	if response.ContentLength > MaxBytes {
		return nil, errors.Join(errTooLarge, response.Body.Close())
	}
	response.Body = limitedBody{http.MaxBytesReader(nil, response.Body, MaxBytes)}
	return response, nil
}

type limitedBody struct{ io.ReadCloser }

func (b limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = errTooLarge
	}
	return n, err
}
