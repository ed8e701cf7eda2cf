# Wheels with machine code inside, and a plain wheel and the sources for all other platforms.
name: wheels

on:
  push:
    tags: ["*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  compiled:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install -e . wheel
      - run: python scripts/build_wheel.py
      - name: Make the everyday calls from the wheel, on the oldest Numba, and see nothing compile
        working-directory: dist
        env:
          NUMBA_CACHE_DIR: ${{ runner.temp }}/cache
        run: |
          python -m pip uninstall --yes fastconv
          python -m pip install ./*.whl numba==0.61.0
          fastconv compile
          test -z "$(find "$NUMBA_CACHE_DIR" -name '*.code')"
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl

  plain:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build
      - uses: actions/upload-artifact@v6
        with:
          name: sources
          path: dist
