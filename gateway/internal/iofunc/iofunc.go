// Package iofunc adapts functions to [io.Reader] and [io.Writer].
package iofunc

// Reader is a function that acts as an [io.Reader].
type Reader func(p []byte) (int, error)

func (f Reader) Read(p []byte) (int, error) { return f(p) }

// Writer is a function that acts as an [io.Writer].
type Writer func(p []byte) (int, error)

func (f Writer) Write(p []byte) (int, error) { return f(p) }
