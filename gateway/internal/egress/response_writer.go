package egress

import (
	"net/http"
	"sync"
)

// responseWriter scrubs each header that goes to the program, those of 1xx answers included, and holds no part of a body back.
type responseWriter struct {
	http.ResponseWriter
	exchange *exchange
}

func (w responseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w responseWriter) WriteHeader(status int) {
	x, header := w.exchange, w.Header()
	if status < http.StatusOK {
		// The server sends its own 100 when the body is first read.
		if x.meter.receive(headerBytes(header)) == nil && status != http.StatusContinue {
			x.cleanHeader(header)
			w.ResponseWriter.WriteHeader(status)
		}
		return
	}
	x.cleanHeader(header)
	if _, given := header["Content-Type"]; !given {
		header["Content-Type"] = nil // or else the server would guess one
	}
	if x.request.ProtoMajor == 1 && !x.body.ended.Load() {
		header.Set("Connection", "close")
	}
	x.responded = true
	w.ResponseWriter.WriteHeader(status)
	// A small answer goes in one write with its header. ReverseProxy flushes the header of one whose length is unknown.
	if length := number(header.Get("Content-Length"), 0); length > smallBody || length > 0 && !x.body.ended.Load() {
		_ = x.control.Flush() // a broken connection fails the next write too
	}
}

func (w responseWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		err = w.exchange.control.Flush()
	}
	return n, err
}

// cleanHeader takes values out of a header or a trailer. It also drops cookies that the program could not
// send back: many clients would, unasked, and be denied for a credential of their own.
func (x *exchange) cleanHeader(header http.Header) {
	x.scrubbed.scrubHeader(header)
	for _, name := range x.settings.SecretsFor(x.to.String()) {
		if !x.settings.Secrets[name].OwnCredentials {
			header.Del("Set-Cookie")
		}
	}
}

// headerBytes is the size of a header's fields in HTTP/1.
func headerBytes(header http.Header) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return size
}

const copyBufferBytes = 64 << 10

// bufferPool has the buffers that bodies are copied through.
type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[copyBufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferBytes)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[copyBufferBytes]byte)(buffer)) }
