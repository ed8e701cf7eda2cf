name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11"}
          - {os: ubuntu-latest, python: "3.11", pins: "numba==0.61.0 numpy==2.0.0 scipy==1.15.0"}
          - {os: ubuntu-latest, python: "3.13"}
          - {os: ubuntu-latest, python: "3.15"}
          - {os: ubuntu-24.04-arm, python: "3.13"}
          - {os: macos-latest, python: "3.13"}
          - {os: windows-latest, python: "3.13"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install -e ".[test]" ${{ matrix.pins }}
      - name: Lint and check types
        if: matrix.python == '3.11' && !matrix.pins
        run: |
          ruff check
          ruff format --check
          mypy
      - run: pytest -n auto

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
          cache: pip
      - run: python -m pip install .
      - name: Compare with the merge base
        run: bash .github/gate.sh "origin/$GITHUB_BASE_REF" "$RUNNER_TEMP/gate"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: ${{ runner.temp }}/gate
