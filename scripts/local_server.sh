# shellcheck shell=bash
# Starts a server on free loopback ports, sets $server and $metrics, and stops it when the script ends.

server_log=$(mktemp)
"${NARROWCAST_BUILD_DIR:-build}/bin/narrowcast-server" --listen=127.0.0.1:0 --metrics_listen=127.0.0.1:0 \
  2>"$server_log" &
server_pid=$!
trap 'kill "$server_pid" && wait "$server_pid"; rm -f "$server_log"' EXIT
until grep -q 'is ready' "$server_log"; do
  kill -0 "$server_pid" 2>/dev/null || { cat "$server_log" >&2 && exit 1; }
  sleep 0.05
done
sed -n 's/.*\] \(found no GPU\|using\)/\1/p' "$server_log"
# shellcheck disable=SC2034 # They are for the script that reads this one.
{
  server=$(sed -n 's/.*\] listening on //p' "$server_log")
  metrics=$(sed -n 's/.*\] metrics on //p' "$server_log")
}
