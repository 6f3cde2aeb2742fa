# make          build the three daemons into bin/
# make demo     run an MPI job through spoold
# make test     run every check and test (as root, those that need hosts and users too)
# make lint     run the checks alone
# make fuzz     run each fuzz target for FUZZTIME
# make bench    measure the daemons beside their peers; PART=castd ROWS='a b' chooses

# The Debian packages that each target installs if they are missing.
DEMO_PACKAGES  = gcc libc6-dev mpich libmpich-dev
LINT_PACKAGES  = mandoc
TEST_PACKAGES  = $(DEMO_PACKAGES) $(LINT_PACKAGES) openmpi-bin libopenmpi-dev \
	iproute2 openssh-client openssh-server procps \
	mariadb-server-core mariadb-client-core chrony
BENCH_PACKAGES = iproute2 openssh-client openssh-server
BENCH_PACKAGES_spoold      = $(DEMO_PACKAGES) openmpi-bin libopenmpi-dev task-spooler nq at slurmctld slurmd slurm-client munge
BENCH_PACKAGES_castd       = netcat-openbsd taktuk udpcast
BENCH_PACKAGES_timeserverd = chrony keepalived etcd-server

DAEMONS    = spoold castd timeserverd
PART       = $(DAEMONS)
FUZZTIME   = 30s
BUILDFLAGS = -trimpath
VERSION   := $(shell sh .ci/version)

export CGO_ENABLED = 0

.PHONY: all demo test lint fuzz bench clean

all:
	go build $(BUILDFLAGS) -ldflags '-s -w -X spoolkit/internal/service.Version=$(VERSION)' -o bin/ $(DAEMONS:%=./%)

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
	mandoc -Tlint -Wstyle man/*.[1-8] | { ! grep -v 'referenced manual not found'; }
	sh .ci/golangci-lint run

fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		echo "$$file: $$target"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) "$${file%/*}" || exit; \
	done

bench:
	@sh .ci/need $(BENCH_PACKAGES) $(foreach part,$(PART),$(BENCH_PACKAGES_$(part)))
	@set -f; status=0; for part in $(PART); do go run ./internal/bench/$$part $(ROWS) || status=1; done; exit $$status

clean:
	rm -rf bin dist
