# scripts/with-tools knows how to get each of these. redis-server must come
# before valkey-server.
SERVERS := mongod redis-server valkey-server opensearch
WITH_TOOLS := $(CURDIR)/scripts/with-tools

# For example: make test TESTFLAGS='-run Semaphore -v'
TESTFLAGS :=
# For example: make bench BENCHFLAGS='-only redis -check'
BENCHFLAGS :=
# For example: make torture TORTUREFLAGS='-only redis -seed 7'
TORTUREFLAGS :=

# The linter caches findings with their paths. Shared between checkouts, it reports those of
# another one, where it may no longer find the comments that excuse them.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.lint-cache

.PHONY: test lint build vuln bench torture torture-quick

test:
	"$(WITH_TOOLS)" opensearch -- go -C bench test -race $(TESTFLAGS) ./...
	go -C torture test -race $(TESTFLAGS) ./...
	"$(WITH_TOOLS)" $(SERVERS) node -- go test -race -count=1 $(TESTFLAGS) ./...

lint:
	"$(WITH_TOOLS)" golangci-lint -- golangci-lint run ./...
	cd bench && "$(WITH_TOOLS)" golangci-lint -- golangci-lint run ./...
	cd torture && "$(WITH_TOOLS)" golangci-lint -- golangci-lint run ./...

# Checks that everything builds without cgo on every supported system.
build:
	CGO_ENABLED=0 GOOS=linux go build ./...
	CGO_ENABLED=0 GOOS=darwin go build ./...
	CGO_ENABLED=0 GOOS=windows go build ./...

# Needs the Go vulnerability database, so it is not part of CI.
vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

bench:
	cd bench && "$(WITH_TOOLS)" $(SERVERS) -- go run . $(BENCHFLAGS)

torture:
	cd torture && "$(WITH_TOOLS)" $(SERVERS) -- go run . $(TORTUREFLAGS)

torture-quick:
	cd torture && "$(WITH_TOOLS)" $(SERVERS) -- go run . -faults 8 $(TORTUREFLAGS)
