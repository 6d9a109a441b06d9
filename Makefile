# `make help` lists the targets.

# The nearest tag; before the first one, the chart's version and the commit.
VERSION  ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || \
	echo v$$(sed -n 's/^version: //p' charts/mooring/Chart.yaml)-dev$$(git log -1 --format=.g%h 2>/dev/null))
COMMIT   ?= $(shell git rev-parse HEAD 2>/dev/null)
PREFIX   ?= $(HOME)/.local
PROVIDER ?= aws
ARCHES   ?= amd64 arm64
PACKAGES ?= ./...

# Every target compiles with the same settings, so the EC2 SDK is compiled once.
export CGO_ENABLED := 0
export MOORING_BIN_DIR := $(CURDIR)/bin
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mooring
export PATH := $(CACHE)/bin:$(PATH):$(CACHE)/conda/bin

STAMP := k8s.io/component-base/version
# gRPC's trace page runs a template, and for that the linker keeps every exported method: 36 MB of the controller.
TAGS  := grpcnotrace
BUILD  = go build -buildvcs=false -tags=$(TAGS) -ldflags '-s -w -X $(STAMP).gitVersion=$(VERSION) -X $(STAMP).gitCommit=$(COMMIT) -X $(STAMP)/verflag.programName=Mooring'
FETCH := tests/tools/fetch
CLUSTER_TOOLS := etcd kube-apiserver kubectl
LAB_TOOLS     := kube-proxy ip nft conntrack unshare
HAPROXY_TOOLS := haproxy keepalived
KUBELET_TOOLS := kubelet kube-controller-manager kube-scheduler coredns containerd containerd-shim-runc-v2 ctr crun ptp host-local loopback
PEER_TOOLS    := aws-cloud-controller-manager aws-load-balancer-controller tofu
E2E_TOOLS     := $(if $(filter pipeline manual,$(SUITE)),,kubernetes-e2e) agnhost curl wget nc.openbsd

.PHONY: build build-timescale tools test test-aws test-cluster test-race test-scenarios-race test-release test-switch test-terraform test-upgrade test-lossless test-long test-guard lint generate check-generated demo bench bench-onprem install dist clean help

build: ## Build the three commands into bin/
	@echo "==> Building Mooring; the first time takes about five minutes"
	@$(BUILD) -o bin/ ./cmd/...

# Tests against a fast simulator run a controller whose waits can be shortened.
SCALED = -tags=$(TAGS),timescale ./cmd/cloud-controller-manager
build-timescale: build
	@$(BUILD) -o bin/cloud-controller-manager-timescale $(SCALED)

tools: ## Fetch or build the programs that the tests need
	@$(FETCH) $(CLUSTER_TOOLS) $(LAB_TOOLS) $(HAPROXY_TOOLS) helm promtool
	@$(FETCH) moto_server || [ "$$CI" != true ]

# moto is a Python program. Outside CI, a machine that cannot get it runs the rest.
test: tools build-timescale ## Run the unit and end-to-end tests [PACKAGES=./pkg/... TESTFLAGS='-run X']
	@command -v moto_server >/dev/null || { echo "==> No moto_server: leaving out TestMoto"; skip=-skip=TestMoto; }; \
	go test -vet=off -count=1 -timeout=40m $$skip $(TESTFLAGS) $(PACKAGES)

test-cluster: ## Run Kubernetes' LoadBalancer tests on real kubelets, as root [PROVIDER=aws|lan SUITE=pipeline|manual FOCUS=regexp SKIP=regexp VALUES=file]
	@[ "$$(id -u)" = 0 ] || { echo "make test-cluster runs real kubelets, so it needs root." >&2; exit 1; }
	@$(FETCH) $(CLUSTER_TOOLS) $(LAB_TOOLS) $(KUBELET_TOOLS) $(E2E_TOOLS) helm
	@$(MAKE) --no-print-directory build
	@$(BUILD) -o bin/ ./tests/cluster/cmd/test-cluster
	@exec bin/test-cluster --provider=$(PROVIDER) --suite=$(or $(SUITE),kubernetes) --focus="$$FOCUS" --skip="$$SKIP" --values="$$VALUES"

test-race: tools build ## Run the end-to-end tests against a controller built with the race detector
	CGO_ENABLED=1 $(BUILD) -race -o bin/race/ $(SCALED)
	ln -sf cloud-controller-manager bin/race/cloud-controller-manager-timescale
	cp bin/mooring bin/mooring-agent bin/race/
	MOORING_BIN_DIR=$(CURDIR)/bin/race go test -vet=off -count=1 -timeout=40m $(TESTFLAGS) ./tests/e2e

# `make test` runs all of the long tests. The race detector is several times slower, so here they are thinned.
test-scenarios-race: ## Run the scenarios under the race detector
	@$(FETCH) gcc
	CGO_ENABLED=1 go test -race -vet=off -count=1 -timeout=40m ./tests/scenarios -short -histories=2 -rapid.checks=3 $(TESTFLAGS)

test-release: tools dist ## Run the demo outside the checkout, on the binaries of dist/ and of a fresh clone
	@$(BUILD) -o bin/demo ./tests/demo
	tests/e2e/release

test-lossless: tools build ## On lan, expect a rolling update, a drain and an upgrade to lose none of 5,000 connections
	go test -vet=off -count=1 -timeout=20m -v -tags=lossless -run=LosesNothing $(TESTFLAGS) ./tests/traffic/lanlab

# One process uses one core and stops at its first failure, so the sequences run in parts, whose seeds do not overlap.
SEED ?= 1
test-long: ## Run 10,000 random sequences, which takes an hour of one core [SEED=N]
	go test -vet=off -c -o bin/scenarios.test ./tests/scenarios
	cd tests/scenarios && seq -f '$(SEED)%02g000000' 20 | GOMAXPROCS=1 xargs -P "$$(nproc)" -I SEED \
		../../bin/scenarios.test -test.v -test.run=TestTheRulesHoldWhateverHappens -rapid.checks=500 -rapid.seed=SEED

test-guard: ## Switch off each of the guard's rules in turn, and expect a test to fail
	go test -vet=off -count=1 -timeout=1h -v -tags=mutation -run=TestEachRuleIsNeeded ./internal/guard

test-switch: build ## Under traffic, switch from the real AWS controllers, between clusters and to pod targets; run OpenTofu
	@$(FETCH) $(CLUSTER_TOOLS) $(LAB_TOOLS) $(PEER_TOOLS) helm
	go test -vet=off -count=1 -timeout=60m -parallel=3 -tags=switching -v $(TESTFLAGS) ./tests/switching

test-aws: build ## Test in a real AWS account, at a small cost; read docs/tasks/real-aws.md first [TESTFLAGS=-clean]
	@$(FETCH) $(CLUSTER_TOOLS)
	@$(BUILD) -o bin/test-aws ./tests/account
	@exec bin/test-aws $(TESTFLAGS)

test-terraform: build-timescale ## Apply, change and destroy examples/terraform with OpenTofu
	@$(FETCH) $(CLUSTER_TOOLS) helm tofu terraform-provider-kubernetes
	go test -vet=off -count=1 -timeout=30m -tags=terraform -run=TestTerraform $(TESTFLAGS) ./tests/e2e

# The commit of the last release.
RELEASED := 24fc48e
test-upgrade: build-timescale ## Run the last release, then this checkout, on each back end
	@$(FETCH) $(CLUSTER_TOOLS) $(LAB_TOOLS) $(HAPROXY_TOOLS) helm
	rm -rf bin/released
	git archive --prefix=bin/released/ $(RELEASED) | tar -x
	go -C bin/released build -buildvcs=false -ldflags '-s -w' -o bin/ ./cmd/...
	go test -vet=off -count=1 -timeout=20m -tags=upgrade -run=TestUpgrade $(TESTFLAGS) ./tests/e2e ./tests/traffic/haproxylab

lint: ## Run go vet and golangci-lint
	@$(FETCH) golangci-lint
	go vet $(PACKAGES)
	golangci-lint run $(PACKAGES)

generate: ## Regenerate the annotation reference and the manifests in deploy/
	@$(FETCH) helm
	go generate ./...
	deploy/render

check-generated: ## Fail if `make generate` changes anything
	@state() { git ls-files -z --cached --others --exclude-standard | xargs -0 cksum; }; \
	before=$$(state); $(MAKE) --no-print-directory generate || exit; \
	stale=$$(state | grep -vxF -e "$$before" | cut -d' ' -f3-); \
	[ -z "$$stale" ] || { echo "Stale, now regenerated:" $$stale; exit 1; }

demo: build ## Run Mooring against a local cluster [PROVIDER=aws|ionos|haproxy|lan]
	@$(FETCH) $(CLUSTER_TOOLS)
	@$(FETCH) $(LAB_TOOLS) $(if $(filter haproxy,$(PROVIDER)),$(HAPROXY_TOOLS)) || echo "==> The demo will run without traffic"
	@$(BUILD) -o bin/demo ./tests/demo
	@exec bin/demo --provider=$(PROVIDER) $(DEMOFLAGS)

bench: build-timescale ## Run the benchmark [BENCHFLAGS=...]
	@$(FETCH) $(CLUSTER_TOOLS) $(if $(findstring --peers=false,$(BENCHFLAGS)),,$(filter-out tofu,$(PEER_TOOLS)) helm)
	go run ./tests/bench $(BENCHFLAGS)

# kube-proxy-newest is built from tests/tools/go.mod. The other tests run conda-forge's, which is older.
KUBE_PROXY ?= kube-proxy-newest
bench-onprem: tools build ## Measure the providers lan and haproxy with real packets, as root [TESTFLAGS=-bench=regexp KUBE_PROXY=kube-proxy]
	@[ "$$(id -u)" = 0 ] || { echo "make bench-onprem needs root, for kube-proxy's rules of 1,000 Services." >&2; exit 1; }
	@$(FETCH) $(KUBE_PROXY)
	MOORING_LAB_LARGE=1 MOORING_LAB_KUBE_PROXY_BINARY=$(KUBE_PROXY) go test -vet=off -p=1 -timeout=40m -run='^$$' -bench=. -benchtime=1x $(TESTFLAGS) ./tests/traffic/lanlab ./tests/traffic/haproxylab

install: build ## Install the commands and the kubectl plugin [PREFIX=~/.local]
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install bin/cloud-controller-manager bin/mooring bin/mooring-agent "$(DESTDIR)$(PREFIX)/bin"
	ln -sf mooring "$(DESTDIR)$(PREFIX)/bin/kubectl-mooring"

dist: ## Put release archives, the chart and checksums in dist/ [ARCHES='amd64 arm64']
	@$(FETCH) helm
	rm -rf dist
	set -e; for arch in $(ARCHES); do \
		name=mooring-$(VERSION)-linux-$$arch; \
		GOOS=linux GOARCH=$$arch $(BUILD) -o dist/$$name/ ./cmd/...; \
		ln -s mooring dist/$$name/kubectl-mooring; \
		cp -r LICENSE README.md CHANGELOG.md deploy docs examples dist/$$name; \
		sed -i -E '/image: |kubernetes.io\/version: /s/v[0-9]+\.[0-9]+\.[0-9]+/$(VERSION)/' dist/$$name/deploy/*/mooring.yaml; \
		rm dist/$$name/deploy/render; \
		tar -C dist --owner=0 --group=0 -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	helm package charts/mooring --destination dist --version $(VERSION:v%=%) --app-version $(VERSION)
	cd dist && sha256sum * > SHA256SUMS

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile
