name: asv

on:
  push:
    branches: [main]

permissions:
  contents: write

# One run at a time, so that pushes to the results branch never race. A run that is dropped from
# the queue loses nothing: the next one takes every commit since the last result.
concurrency: asv

jobs:
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "asv>=0.6.4" virtualenv
      - name: Measure the new commits
        run: bash .github/asv.sh
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: asv-pages
          path: .asv/html
          include-hidden-files: true
