#!/usr/bin/env bash
# stage.sh BUILD_DIR FOLDER: lays out what a wheel holds besides Python source, with every library
# that it needs but glibc. The programs, in FOLDER/narrowcast_programs, also make the tarball.
set -euo pipefail
build=$1
programs=$2/narrowcast_programs
package=$2/narrowcast

libraries_of() {
  ldd "$@" | sed -n 's/^\t\S* => \(.*\.toolchain.*\) (0x.*/\1/p' | sort -u
}

copy_stripped() {
  mkdir -p "$1"
  for file in "${@:2}"; do x86_64-conda-linux-gnu-strip --strip-unneeded -o "$1/${file##*/}" "$file"; done
}

cmake --install "$build" --component programs --prefix "$programs" --strip >/dev/null
mapfile -t libraries < <(libraries_of "$build"/bin/narrowcast{,-server})
copy_stripped "$programs/lib" "${libraries[@]}"
python scripts/licences.py "$programs/licences" "${libraries[@]}"
# shellcheck disable=SC2016 # The loader expands $ORIGIN.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$programs"/bin/*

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
