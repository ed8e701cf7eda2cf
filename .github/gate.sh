#!/usr/bin/env bash
# Usage: gate.sh TARGET_BRANCH OUT_DIR [gate options]
# Gates HEAD against its merge base and writes the result to the job summary.
set -euo pipefail

base=$(git merge-base "$1" HEAD)
out=$2
shift 2

# A commit owns up to a slowdown with a trailer: "Accept-Slowdown: PATTERN".
while read -r pattern; do
  if [[ -n $pattern ]]; then set -- "$@" "--accept=$pattern"; fi
done < <(git log --format='%(trailers:key=Accept-Slowdown,valueonly)' "$base..HEAD")

status=0
fastconv gate "$base" HEAD --out "$out" "$@" || status=$?
if [[ -f $out/gate.md ]]; then
  cat "$out/gate.md"
else
  echo "The gate could not measure. The job's log says why."
fi >>"$GITHUB_STEP_SUMMARY"
exit "$status"
