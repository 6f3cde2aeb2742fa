version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - intrange
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errorlint:
      comparison: false # system calls return bare errnos, and readers a bare io.EOF
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing; where a write depends on one, check it

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
