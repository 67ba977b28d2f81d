# Builds the release archives into dist/. See docs/install.md.
version: 2
project_name: turnlock

builds:
  - main: ./cmd/turnlock
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=true]
    # The version needs no flag: the Go toolchain stamps the tag on the program.
    ldflags: [-s -w]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE, README.md, CHANGELOG.md, docs/*.md, examples/node/*.mjs]

checksum:
  name_template: checksums.txt

changelog:
  disable: true # CHANGELOG.md has it

release:
  disable: true # the project has no public repository yet
