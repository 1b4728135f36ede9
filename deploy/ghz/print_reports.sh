#!/usr/bin/env bash
# print_reports.sh REPORT_DIR: prints the HTML reports as a tar.gz in base64, for a container's log.
# The kubelet serves only the last 10 MiB of a log, so they go without the requests' random bytes,
# and without the list of every call and the buttons that save it. Every figure and chart stays.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C
cd "$1"
mkdir -p short
for report in *.html; do
  sed -E -e '/const rawData = |id="dl(JSON|CSV)"|set(JSON|CSV)DownloadLink\(\);/d' \
    -e 's/("data": ")[^"]{64,}/\1.../' "$report" >"short/$report"
done
cd short
tar -cz --files-from=/dev/null -- *.html | base64
