//go:build race

package gatewaytest

// raceDetector has the sallyport program built with the race detector, as the tests are.
const raceDetector = true
