#!/usr/bin/env bash
# Runs the ghz load test against a server of its own. ./dev loadtest builds first, and then runs this.
set -euo pipefail
# shellcheck source=scripts/local_server.sh
source scripts/local_server.sh
deploy/ghz/run.sh "$server" "${NARROWCAST_REPORT_DIR:-build/loadtest}" "$@"
