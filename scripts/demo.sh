#!/usr/bin/env bash
# Shows a server at work. ./dev demo builds first, and then runs this.
set -euo pipefail
# shellcheck source=scripts/local_server.sh
source scripts/local_server.sh

show() {
  printf '\n$ narrowcast %s\n' "$*"
  "${NARROWCAST_BUILD_DIR:-build}/bin/narrowcast" "$@" --server "$server" | paste -s -d ' '
}

show convert 0.49999997 2.5 -2.5 300 nan --from float32 --to int8 --rounding half-up
show convert 0.3 464 1e9 --to float8_e4m3fn
show quantize 0.02 -0.11 0.31 0.07 --scheme nvfp4
show bench --size 1KiB,1MiB --to int8,int32 --concurrency 64 --duration 2s

printf '\nFrom http://%s/metrics:\n' "$metrics"
exec 3<>"/dev/tcp/${metrics%:*}/${metrics#*:}"
printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
grep -E '^narrowcast_(requests_total\{code="OK"|batches_total|kernel_launches_total|inflight_bytes)' <&3 | sort
