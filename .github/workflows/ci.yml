name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run installs Debian 12's packages as root.
    container:
      image: rust:1.95-bookworm
      # The tests mount FUSE file systems, make namespaces, and need an init that reaps the servers they stop.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
        with:
          # One test replays this repository's history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install what .ci/run expects
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends python3-venv
          rustup component add clippy rustfmt
      - name: Take over the checkout, since git refuses one of another user's
        run: chown -R "$(id -u)" .
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - run: cargo test --locked
