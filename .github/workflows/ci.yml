name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - name: Prepare the machine for the lab
        run: |
          sudo apt-get update
          sudo apt-get install --no-install-recommends iproute2 nftables conntrack haproxy keepalived
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
