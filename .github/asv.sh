#!/usr/bin/env bash
# Usage: asv.sh [asv run options]
# Measures the commits of main that have no results yet, and keeps the results on a branch.
set -euo pipefail

branch=asv-results
results=.asv/results

if [[ -n $(git ls-remote --heads origin "$branch") ]]; then
  git fetch origin "$branch"
  git worktree add -B "$branch" "$results" FETCH_HEAD
  commits=(NEW --steps 6) # a longer backlog is sampled, to fit the job's time limit
else
  git worktree add --detach --no-checkout "$results"
  git -C "$results" switch --orphan "$branch"
  commits=('main^!')
fi

# Hosted runners get a new host name for each job. Named by its CPU, a machine keeps one graph.
cpu=$(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo)
machine=$(printf '%s %s cpus' "$cpu" "$(nproc)" | tr -cs '[:alnum:]' -)
# asv also starts a new line when any other field changes, such as the kernel or the memory.
asv machine --yes --machine "$machine" --os Linux --ram unrecorded

status=0
if ! compgen -G "$results/*/$(git rev-parse main | cut -c1-8)-*.json" >/dev/null; then
  # Keep the results even if a benchmark failed; the job then fails at the end.
  asv run "${commits[@]}" --machine "$machine" --show-stderr "$@" || status=$?
  git -C "$results" add --all
  git -C "$results" -c user.name='github-actions[bot]' \
    -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
    commit --message "Add results up to $(git rev-parse --short main)"
  git -C "$results" push origin "$branch"
fi
asv publish
exit "$status"
