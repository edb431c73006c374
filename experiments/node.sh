#!/usr/bin/env bash
# Prepares a cluster node's shells for raymt. Takes the folder that all nodes share.
set -euo pipefail
shared=$1
project=$(cd "$(dirname "$0")/.." && pwd)

mkdir -p "$shared/runs" "$shared/data"
{
  printf 'export PATH=%q:"$PATH"\n' "$project/.venv/bin"
  printf 'export %s=%q\n' \
    RAYMT_PROJECT "$project" \
    RAYMT_RUNS "$shared/runs" \
    RAYMT_DATA "$shared/data" \
    HF_HUB_CACHE "$shared/models" \
    RAY_worker_niceness 0 \
    RAY_USAGE_STATS_ENABLED 0 \
    RAY_USAGE_STATS_REPORT_URL disabled://
} > ~/.raymt-environment
grep -qsF .raymt-environment ~/.bashrc || echo 'source ~/.raymt-environment' >> ~/.bashrc
