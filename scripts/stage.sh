#!/usr/bin/env bash
# stage.sh BUILD_DIR FOLDER: lays out what a wheel holds besides Python source, with every library
# that it needs but glibc. The programs, in FOLDER/narrowcast_programs, also make the tarball.
set -euo pipefail
build=$1
programs=$2/narrowcast_programs

# shellcheck source=scripts/libraries.sh
source scripts/libraries.sh

cmake --install "$build" --component programs --prefix "$programs" --strip >/dev/null
mapfile -t libraries < <(libraries_of "$build"/bin/narrowcast{,-server})
copy_stripped "$programs/lib" "${libraries[@]}"
python scripts/licences.py "$programs/licences" "${libraries[@]}"
# shellcheck disable=SC2016 # The loader expands $ORIGIN.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$programs"/bin/*

scripts/stage_module.sh "$build" "$2/narrowcast"
