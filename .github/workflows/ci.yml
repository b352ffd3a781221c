name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    container:
      image: python:${{ matrix.python }}-bookworm
      # The daemons need a process that reaps orphans, and some tests mount a small file system.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Some tests install earlier releases from the history.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
