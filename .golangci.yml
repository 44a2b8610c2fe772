version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      # It fails the test itself, and returns the problem only for a closer look.
      exclude-functions: [github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest.Problem]
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
