# Builds and tests Sallyport. BASE=IMAGE names the sandbox image's base.

export CGO_ENABLED := 0
export PATH := $(CURDIR)/.tools/bin:$(PATH)
ifdef BASE
export BASE
endif

ENGINE := .ci/with-engine
# "make lint" runs go vet.
GOTEST := go test -count=1 -timeout 25m -vet=off
E2E := ./gateway/internal/test/e2e
CLUSTER := ./runner/kube ./gateway/internal/test/clustertest
IN_CLUSTER := $(ENGINE) .ci/cluster .ci/with-postgres .ci/cluster-test
TAGS := interop,gvisor,corpus,cluster,postgres,package,oci,microvm
# The corpus is not in the repository.
HUMANEVAL ?= $(wildcard ../shared/data/HumanEval.jsonl.gz)
# Unless KERNEL names one, virtual machines boot the distribution's.
WITH_KERNEL = KERNEL=$(or $(abspath $(KERNEL)),$$(.ci/microvm-kernel))

.PHONY: build dist test-package demo serve lint test build-race test-race fuzz test-interop test-gvisor test-oci test-microvm test-corpus test-postgres test-cluster test-platforms test-soak test-kill bench bench-content bench-tiers bench-workspace bench-egress bench-cluster cluster-modules clean

build:
	go build -o bin/sallyport ./cmd/sallyport
	GOOS=linux go build -trimpath -o bin/sallyport-guest ./cmd/sallyport-guest

DIST := dist
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
dist:
	.ci/dist "$(DIST)" $(PLATFORMS)

demo: build
	.ci/with-backend .ci/demo

serve: build
	.ci/with-backend .ci/serve

lint:
	.ci/tools lint
	.ci/lint $(TAGS)

# The tests mostly wait for containers, so more of them run at once than a small machine has cores.
test:
	.ci/tools tests
	$(ENGINE) $(GOTEST) -parallel 4 ./...

# The race detector, on the packages that share state between goroutines, and on a whole gateway under load through every door.
RACE_PACKAGES := $(addprefix ./gateway/internal/,admission auth connlimit doors/... egress idempotency log/ledger log/access log/forward sandboxes) \
	./policies ./signing ./runner/pool ./runner/guest/internal/wire
RACE_E2E := ^Test(MixedRuns|RecordRebuilds|PolicyReloadUnderLoad|Docker|E2B|Sandbox|MCP|ApprovalWorksOnce)
# These try many cases one after another, which is slow under the detector and shows it nothing new.
RACE_SKIP := ^Test(EachStorageStepFails|PagesAgreeWithAPlainScan|TheMemoNeverChangesAVerdict)
RACE := CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(ENGINE) $(GOTEST) -race
build-race:
	.ci/tools race
	CGO_ENABLED=1 go list -test -deps -export -race $(RACE_PACKAGES) $(E2E) >/dev/null

test-race: build-race
	$(RACE) -skip '$(RACE_SKIP)' $(RACE_PACKAGES)
	$(RACE) -run '$(RACE_E2E)' $(E2E)

# Runs each fuzz target for FUZZTIME. FUZZ is a pattern that selects some.
FUZZTIME := 1m
fuzz:
	.ci/fuzz $(FUZZTIME) '$(FUZZ)'

# Against other people's programs: cosign, OPA, Docker clients, MCP clients, E2B's SDKs, Chromium.
test-interop:
	.ci/tools clients
	PYTHONS=$(CURDIR)/.tools/pythons $(ENGINE) $(GOTEST) -tags interop -run '^TestInterop' \
		./policies/... ./signing ./runner/guest ./gateway/internal/admin/doctor ./gateway/internal/authority $(E2E)

test-gvisor:
	.ci/tools gvisor
	$(ENGINE) $(GOTEST) -tags gvisor ./runner/docker ./runner/guest
	$(ENGINE) $(GOTEST) -tags gvisor -run '^TestGVisor' $(E2E)

# The oci back end, which needs root. SALLYPORT_TEST_RUNTIME moves any end-to-end test to it.
test-oci:
	.ci/tools oci
	.ci/workspace-base --tar >/dev/null
	$(ENGINE) $(GOTEST) -tags oci ./runner/oci/...
	$(ENGINE) $(GOTEST) -tags oci -run '^TestOCI' $(E2E)
	$(ENGINE) sh -ec 'for runtime in crun runc runsc; do SALLYPORT_TEST_RUNTIME=$$runtime $(GOTEST) -tags oci -run "^Test(Docker|E2B)" $(E2E); done'

# The microvm tier, in emulated machines, which needs root on x86-64. An emulator takes a whole core.
test-microvm:
	.ci/tools microvm
	$(if $(HUMANEVAL),,@echo "The sample of the corpus is left out: set HUMANEVAL to the path of HumanEval.jsonl.gz to run it.")
	$(WITH_KERNEL) HUMANEVAL=$(abspath $(HUMANEVAL)) $(ENGINE) $(GOTEST) -p 1 -tags oci,microvm -run '^TestMicroVM' $(if $(HUMANEVAL),,-skip Corpus) ./runner/oci/... $(E2E)

# HUMANEVAL names the corpus's file, HumanEval.jsonl.gz.
test-corpus:
	.ci/tools oci
	HUMANEVAL=$(abspath $(HUMANEVAL)) $(ENGINE) $(GOTEST) -tags corpus -run '^TestCorpus' $(E2E)

# Installs the host's archive, and with "go install", outside the checkout. The oci back end needs root.
test-package:
	.ci/tools systemd oci
	$(ENGINE) $(GOTEST) -tags package ./gateway/internal/test/packagetest

# The suites of the log and the tokens, and those of a whole gateway that rest on them, on PostgreSQL.
# The second command stops the server, so it runs alone.
test-postgres:
	.ci/tools tests
	.ci/with-postgres $(GOTEST) -tags postgres -skip '^TestIssue' ./gateway/internal/auth ./gateway/internal/log/...
	$(ENGINE) .ci/with-postgres $(GOTEST) -tags postgres -parallel 4 $(E2E) \
		-run '^Test(Replicas|AuditOverREST|AuditErasure|AuditEvidence|AuditSearch|AuditRetention|RolesAndTokens|RetriesRunOnce|SandboxSays|StateFromVersion1|AuditPayloads|RetryAfterAGraceful|RecordHolds|RecordRebuilds|ApprovalInASandbox|ApprovalEnds)'

# These start a Kubernetes cluster of two nodes, which needs root. No module can be fetched inside it.
test-cluster: cluster-modules
	$(IN_CLUSTER) $(CLUSTER)

# Newer engines, cgroup v2 and the systemd units, in a Debian root that is built once.
test-platforms:
	.ci/platforms

bench-cluster: cluster-modules
	$(IN_CLUSTER) -run '^$$' -bench . -benchtime 15x $(CLUSTER)
	.ci/with-postgres $(GOTEST) -tags postgres -run '^$$' -bench Append ./gateway/internal/log/ledger

cluster-modules: build
	go list -test -deps -tags cluster $(CLUSTER) >/dev/null

# "make test" and "make test-oci" run these briefly.
test-soak:
	.ci/tools oci
	SALLYPORT_SOAK_RUNS=2000 $(ENGINE) $(GOTEST) -v -run '^TestMixedRuns' $(E2E)
	SALLYPORT_SOAK_RUNS=5000 $(ENGINE) $(GOTEST) -v -tags oci -run '^TestOCIMixedRuns' $(E2E)

test-kill:
	SALLYPORT_KILL_ROUNDS=200 $(ENGINE) $(GOTEST) -v -run '^TestAuditKill' $(E2E)

bench: bench-content
	.ci/tools bench
	$(GOTEST) -run '^$$' -bench Replay -benchtime 1x ./gateway/internal/log/replay
	SALLYPORT_BENCH_RECORDS=1000000 $(GOTEST) -timeout 0 -run '^$$' -bench LargeLog -benchtime 1x ./gateway/internal/log/access
	$(WITH_KERNEL) HUMANEVAL=$(abspath $(HUMANEVAL)) $(ENGINE) $(GOTEST) -timeout 1h -run '^$$' -bench . -benchtime 1x ./gateway/internal/test/bench

# The part of "make bench" that measures the rules about content.
bench-content:
	HUMANEVAL=$(abspath $(HUMANEVAL)) $(GOTEST) -run '^$$' -bench Content -benchtime 1x ./policies

# The part of "make bench" that compares the isolation tiers.
bench-tiers:
	.ci/tools bench
	$(WITH_KERNEL) $(ENGINE) $(GOTEST) -run '^$$' -bench Tiers -benchtime 1x ./gateway/internal/test/bench

# The part of "make bench" that measures workspaces.
bench-workspace:
	.ci/tools oci
	$(ENGINE) $(GOTEST) -run '^$$' -bench Workspace -benchtime 1x ./gateway/internal/test/bench

# The part of "make bench" that measures opened connections.
bench-egress:
	.ci/tools oci
	$(ENGINE) $(GOTEST) -run '^$$' -bench OpenedConnection -benchtime 1x ./gateway/internal/test/bench

clean:
	rm -rf bin dist
