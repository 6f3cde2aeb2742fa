# make          build the three daemons into bin/
# make demo     run an MPI job through spoold
# make test     run every check and test (as root, those that need hosts and users too)
# make lint     run the checks alone
# make fuzz     run each fuzz target for FUZZTIME
# make bench    measure the daemons beside their peers; PART=castd ROWS='a b' chooses
# make install  install below PREFIX (/usr/local) and DESTDIR; make uninstall undoes it
# make deb      write a Debian package into dist/; ARCH=arm64 builds for another machine

# The Debian packages that each target installs if they are missing.
DEMO_PACKAGES  = gcc libc6-dev mpich libmpich-dev
LINT_PACKAGES  = mandoc
TEST_PACKAGES  = $(DEMO_PACKAGES) $(LINT_PACKAGES) openmpi-bin libopenmpi-dev \
	iproute2 openssh-client openssh-server procps \
	mariadb-server-core mariadb-client-core chrony ntpsec-ntpdig busybox \
	git systemd init-system-helpers lintian man-db
BENCH_PACKAGES = iproute2 openssh-client openssh-server
BENCH_PACKAGES_spoold      = $(DEMO_PACKAGES) openmpi-bin libopenmpi-dev task-spooler nq at \
	slurmctld slurmd slurm-client munge mariadb-server-core mariadb-client-core
BENCH_PACKAGES_castd       = netcat-openbsd taktuk udpcast
BENCH_PACKAGES_timeserverd = chrony keepalived etcd-server

DAEMONS    = spoold castd timeserverd
PART       = $(DAEMONS)
FUZZTIME   = 30s
BUILDFLAGS = -trimpath
VERSION   := $(shell sh .ci/version)
PREFIX     = /usr/local
BIN        = bin
DIST       = dist
ARCH       = $(shell go env GOHOSTARCH)
MAINTAINER = spoolkit <spoolkit@example.org>

BUILD   = go build $(BUILDFLAGS) -ldflags '-s -w -X spoolkit/internal/service.Version=$(VERSION)'
INSTALL = DAEMONS='$(DAEMONS)' PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' BIN='$(BIN)' sh internal/packaging/install.sh

export CGO_ENABLED = 0

.PHONY: all demo test lint fuzz bench install uninstall deb clean

all:
	$(BUILD) -o $(BIN)/ $(DAEMONS:%=./%)

demo: all
	@command -v mpicc >/dev/null && echo '#include <mpi.h>' | mpicc -E - >/dev/null 2>&1 || sh .ci/need $(DEMO_PACKAGES)
	@sh .ci/demo

# The tests mostly wait, so the checks run meanwhile, in the time that they leave.
test:
	@sh .ci/need $(TEST_PACKAGES)
	@nice -n 19 $(MAKE) --no-print-directory lint & \
	go test -count=1 ./...; tests=$$?; wait $$! && exit $$tests

lint:
	@sh .ci/need $(LINT_PACKAGES)
	@! gofmt -l . | sed 's/$$/: not as gofmt writes it/' | grep .
	go vet ./...
	mandoc -Tlint -Wstyle man/*.[1-8] 2>&1 | { ! grep -Ev 'referenced manual not found|outdated mandoc.db'; }
	sh .ci/golangci-lint run

fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		echo "$$file: $$target"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) "$${file%/*}" || exit; \
	done

bench:
	@sh .ci/need $(BENCH_PACKAGES) $(foreach part,$(PART),$(BENCH_PACKAGES_$(part)))
	@set -f; export CASTD_CHART=docs/broadcast.svg; status=0; for part in $(PART); do go run ./internal/bench/$$part $(ROWS) || status=1; done; exit $$status

# After make, sudo make install builds nothing, so root needs no Go.
$(DAEMONS:%=$(BIN)/%): go.mod $(shell find $(DAEMONS) internal sql -type f -not -name '*_test.go' -not -path '*/testdata/*')
	$(BUILD) -o $@ ./$(@F)

install: $(DAEMONS:%=$(BIN)/%)
	@$(INSTALL) install

uninstall:
	@$(INSTALL) uninstall

deb: all
	GOARCH=$(ARCH) $(BUILD) -o $(DIST)/$(ARCH)/ $(DAEMONS:%=./%)
	@DAEMONS='$(DAEMONS)' BIN='$(DIST)/$(ARCH)' COMPLETER='$(BIN)' DIST='$(DIST)' ARCH=$(ARCH) \
		VERSION=$(VERSION) MAINTAINER='$(MAINTAINER)' sh internal/packaging/deb.sh

clean:
	rm -rf bin dist
