# shellcheck shell=bash
# Finds and copies the toolchain's libraries that a built file needs.

libraries_of() {
  ldd "$@" | sed -n 's/^\t\S* => \(.*\.toolchain.*\) (0x.*/\1/p' | sort -u
}

copy_stripped() {
  mkdir -p "$1"
  for file in "${@:2}"; do x86_64-conda-linux-gnu-strip --strip-unneeded -o "$1/${file##*/}" "$file"; done
}
