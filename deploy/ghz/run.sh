#!/usr/bin/env bash
# run.sh ADDRESS REPORT_DIR [GHZ_FLAG...]: runs the three loads, and writes an HTML report of each.
# ghz exits 0 when calls fail, so this reads the reports. ghz does not check the replies' bytes;
# `narrowcast bench` does.
set -euo pipefail
address=$1
reports=$2
configs=$(dirname "$0")
mkdir -p "$reports"

# request BYTES FIELDS
request() {
  printf '{"input": {"dtype": "DATA_TYPE_FLOAT32", "data": "'
  head -c "$1" /dev/urandom | base64 -w 0
  printf '"}, %s}' "$2"
}

requests_of() {
  local int8='"output_dtype": "DATA_TYPE_INT8"' bfloat16='"output_dtype": "DATA_TYPE_BFLOAT16"'
  local mxfp4='"output_dtype": "DATA_TYPE_FLOAT4_E2M1FN",
    "quantize": {"block_shape": [32], "rule": "SCALE_RULE_MX_FLOOR"}'
  case $1 in
    small) request 1024 "$int8" ;;
    large) request 4194304 "$int8" ;;
    mixed)
      echo "[$(request 1024 "$int8"), $(request 1024 "$mxfp4"), $(request 16384 "$bfloat16"),"
      echo "$(request 65536 "$mxfp4"), $(request 1048576 "$int8")]"
      ;;
  esac
}

# summarize NAME REPORT: fails unless there were calls, and each was OK.
summarize() {
  local text
  # The report goes on to repeat every request.
  text=$(sed -e '/name="data"/,$d' -e 's/<[^>]*>/ /g' "$2" | tr -s '[:space:]' ' ')
  local time='([0-9.]+ [a-z]+|0)'
  [[ $text =~ \ Count\ ([0-9]+).*Requests\ /\ sec\ ([0-9.]+) ]] || return
  local calls=${BASH_REMATCH[1]} rate=${BASH_REMATCH[2]}
  if [[ $text != *" OK $calls "* ]]; then
    echo "$1: not all of $calls calls were OK. ${text##*Status distribution }" | cut -c 1-500 >&2
    return 1
  fi
  # The percentiles are 10, 25, 50, 75, 90, 95 and 99.
  [[ $text =~ 99\ %\ $time\ $time\ $time\ $time\ $time\ $time\ $time ]] || true
  echo "$1: $calls calls, all OK, $rate calls/s, p50 ${BASH_REMATCH[3]:-?}, p99 ${BASH_REMATCH[7]:-?}"
}

status=0
for load in small large mixed; do
  report=$reports/$load.html
  requests_of "$load" >"$reports/$load.requests.json"
  ghz --config "$configs/$load.json" --call narrowcast.v1.ConverterService/Convert \
    --data-file "$reports/$load.requests.json" --disable-template-functions --disable-template-data \
    --insecure --lb-strategy round_robin --duration-stop wait \
    --max-recv-message-size 64MiB --max-send-message-size 64MiB \
    --format html --output "$report" "${@:3}" "$address"
  rm "$reports/$load.requests.json"
  summarize "$load" "$report" || status=1
done
exit "$status"
