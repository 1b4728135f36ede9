#!/usr/bin/env bash
# stage_module.sh BUILD_DIR PACKAGE: puts the native module and its libraries into a Python package.
set -euo pipefail
build=$1
package=$2
# shellcheck source=scripts/libraries.sh
source scripts/libraries.sh

# The module shares a process with other packages' C++ runtimes and Abseils, which may be older or
# newer than ours. So its copies get file names and symbol names of their own, and neither side can
# bind to the other's. libgcc_s is the exception: a process must have just one unwinder.
mapfile -t libraries < <(libraries_of "$build/lib/_native.abi3.so" | grep -v libgcc_s)
copy_stripped "$package" "$build/lib/_native.abi3.so"
copy_stripped "$package/_libs" "${libraries[@]}"
symbols=$(mktemp)
trap 'rm "$symbols"' EXIT
x86_64-conda-linux-gnu-nm -D --defined-only --without-symbol-versions "${libraries[@]}" |
  awk 'NF == 3 && $2 != "A" { print $3, "narrowcast_" $3 }' | sort -u >"$symbols"
renames=()
for name in "${libraries[@]##*/}"; do
  mv "$package/_libs/$name" "$package/_libs/narrowcast-$name"
  patchelf --set-soname "narrowcast-$name" "$package/_libs/narrowcast-$name"
  renames+=(--replace-needed "$name" "narrowcast-$name")
done
for file in "$package/_native.abi3.so" "$package"/_libs/*; do
  patchelf --rename-dynamic-symbols "$symbols" "$file"
  patchelf "${renames[@]}" "$file"
  # shellcheck disable=SC2016
  patchelf --force-rpath --set-rpath '$ORIGIN:$ORIGIN/_libs' "$file"
done
