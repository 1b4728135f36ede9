#!/usr/bin/env bash
# package.sh BUILD_DIR OUTPUT_DIR: makes the wheel and the tarball, and prints their paths.
set -euo pipefail
build=$1
output=$2
name=narrowcast-$("$build/bin/narrowcast" --version | cut -d ' ' -f 2)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$output"
scripts/stage.sh "$build" "$stage"

NARROWCAST_STAGED=$stage python -m pip wheel --quiet --no-deps --wheel-dir "$output" . >&2
ls "$output/$name"-*-manylinux*.whl

root=$name-linux-x86_64
mv "$stage/narrowcast_programs" "$stage/$root"
cp -r LICENSE README.md docs proto "$stage/$root"
find "$stage/$root/proto" -maxdepth 1 -type f -delete
tar -C "$stage" --owner=0 --group=0 -czf "$output/$root.tar.gz" "$root"
echo "$output/$root.tar.gz"
