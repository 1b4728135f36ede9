#!/usr/bin/env bash
# package.sh BUILD_DIR OUTPUT_DIR: packs the programs with every library that they need but glibc.
set -euo pipefail
build=$1
output=$2
name=narrowcast-$("$build/bin/narrowcast" --version | cut -d ' ' -f 2)-linux-x86_64
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name

cmake --install "$build" --component programs --prefix "$root" --strip >/dev/null
mkdir -p "$root/lib" "$output"
mapfile -t libraries < <(ldd "$build"/bin/narrowcast{,-server} |
  sed -n 's/^\t\S* => \(.*\.toolchain.*\) (0x.*/\1/p' | sort -u)
for library in "${libraries[@]}"; do
  x86_64-conda-linux-gnu-strip --strip-unneeded -o "$root/lib/${library##*/}" "$library"
done
python scripts/licences.py "$root/licences" "${libraries[@]}"
# shellcheck disable=SC2016 # The loader expands $ORIGIN.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$root"/bin/*
cp -r LICENSE README.md docs proto "$root"
tar -C "$stage" --owner=0 --group=0 -czf "$output/$name.tar.gz" "$name"
echo "$output/$name.tar.gz"
