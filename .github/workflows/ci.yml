name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The whole suite, which needs GCC for its CUDA emulator.
  # Its quality floors train on the generated demo scene. Those on real scenes skip here, and the log says so.
  suite:
    runs-on: ubuntu-24.04
    container: node:20-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - run: apt-get update -qq && apt-get install -qq python3-dev
      - run: bash .ci/run

  # A plain install, as a user makes it. Windows and macOS build with the packaged compiler.
  install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --constraint constraints.txt .
      - run: python scripts/checks/check_install.py
