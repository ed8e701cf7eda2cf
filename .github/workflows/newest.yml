# Tests the newest Numba, even beyond the bound in pyproject.toml. When it passes, raise the bound.
name: newest

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install -e ".[test]"
      - run: python -m pip install --upgrade --pre numba
      - run: fastconv info
      - run: pytest -n auto
