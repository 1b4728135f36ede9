#!/usr/bin/env bash
# fetch.sh [nvidia]: installs the cluster's parts into .toolchain/cluster, and nothing anywhere else.
set -euo pipefail
# shellcheck source=scripts/toolchain.sh
source scripts/toolchain.sh
parts=$toolchain/cluster

# runc is told where the node shows its library, so that the parts also work on another machine.
install_conda_parts() {
  create_environment cluster/conda.yml "$parts/conda"
  "$parts/conda/bin/patchelf" --force-rpath --set-rpath /run/parts/conda/lib "$parts/conda/bin/runc"
}

unpack_debian_parts() {
  local names
  mapfile -t names < <(grep -v '^#' cluster/debian.txt)
  rm -rf "$parts/debian"
  unpack_debian "$parts/debian" "${names[@]}"
}

assemble_base() {
  local files=$parts/debian/files/usr options
  mapfile -t options < <(grep -v '^#' cluster/base.txt)
  mkdir -p "$parts/base"
  PATH=$files/bin:$PATH unshare --mount mmdebstrap --quiet \
    --keyring="$files/share/keyrings/debian-archive-keyring.gpg" "${options[@]}" "$parts/base/files.tar"
}

# They call the driver's libraries, which they load only when they run.
compile_nvidia_parts() {
  local linker="-Wl,--export-dynamic -Wl,--unresolved-symbols=ignore-in-object-files -Wl,-z,lazy"
  install_compilers
  PATH=$parts/conda/bin:$PATH CGO_ENABLED=1 \
    install_go cluster/nvidia.txt "$parts/nvidia" -ldflags="-s -w -extldflags '$linker'"
}

command -v apt-get >/dev/null || fail "some of the cluster's parts come from apt, which this machine lacks"
once cluster/conda.yml install_conda_parts
once cluster/debian.txt unpack_debian_parts
once cluster/base.txt assemble_base
[[ ${1:-} != nvidia ]] || once cluster/nvidia.txt compile_nvidia_parts
