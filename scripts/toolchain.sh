# shellcheck shell=bash
# Installs the pinned tools into .toolchain/, each group once, and again when its list changes.

toolchain=$PWD/.toolchain
prefix=$toolchain/env
tools=$toolchain/tools

fail() {
  echo "dev: $*" >&2
  exit 1
}

# Runs a command unless it has succeeded before, in this place, with this list.
once() {
  local list=$1 stamp
  stamp=$toolchain/stamps/${list//\//-}
  local wanted
  wanted="$PWD $(sha256sum <"$list")"
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  echo "dev: installing what $list names" >&2
  "${@:2}" >&2
  mkdir -p "${stamp%/*}"
  echo "$wanted" >"$stamp"
}

fetch_micromamba() {
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0/micromamba-linux-64
  local checksum=9496f94a8b78c536573c93d946ec9bba74bd9ff79ee55aaa4b546e30db8f511b
  local download=$toolchain/micromamba.download
  mkdir -p "$toolchain"
  curl -fsSL --retry 3 -o "$download" "$url" || wget -q -O "$download" "$url" ||
    fail "cannot download $url; install micromamba, mamba or conda yourself, and run this again"
  sha256sum --check --status <<<"$checksum  $download" ||
    fail "the micromamba from $url has the wrong checksum, so it was not run"
  chmod +x "$download"
  mv "$download" "$toolchain/micromamba"
}

create_environment() {
  local list=$1 folder=$2 manager
  rm -rf "$folder"
  for manager in micromamba mamba conda; do
    command -v "$manager" >/dev/null || continue
    "$manager" env create --yes --quiet --prefix "$folder" --file "$list"
    return
  done
  [[ -x $toolchain/micromamba ]] || fetch_micromamba
  MAMBA_ROOT_PREFIX=$toolchain/mamba "$toolchain/micromamba" env create --yes --quiet \
    --prefix "$folder" --file "$list"
}

create_compilers() {
  rm -rf "$toolchain/stamps" # The Python packages go with the old environment.
  create_environment environment.yml "$prefix"
}

install_compilers() {
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "the pinned toolchain is for Linux on x86-64"
  once environment.yml create_compilers
  export PATH=$prefix/bin:$tools/bin:$toolchain/bin:$PATH
  export CC=$prefix/bin/x86_64-conda-linux-gnu-gcc CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  export CUDAHOSTCXX=$CXX CUDACXX=$prefix/bin/nvcc
}

# install_python LIST [PIP_FLAG...]
install_python() {
  once "$1" "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore --no-compile -r "$@"
}

# install_go LIST FOLDER [GO_FLAG...]
install_go() {
  grep -v '^#' "$1" | while read -r module; do
    GOBIN=$2 GOPATH=$toolchain/go GOFLAGS=-modcacherw go install "${@:3}" "$module"
  done
}

install_ghz() {
  once scripts/tools.yml create_environment scripts/tools.yml "$tools"
  CGO_ENABLED=0 once scripts/go-tools.txt install_go scripts/go-tools.txt "$toolchain/bin"
}

# unpack_debian FOLDER PACKAGE...: leaves the packages' files in FOLDER/files, which needs no root.
unpack_debian() (
  local apt=(apt-get -qq -o "Dir::State::Lists=$1" -o "Dir::Cache=$1" -o APT::Sandbox::User=root)
  mkdir -p "$1/partial" && cd "$1" && "${apt[@]}" update && "${apt[@]}" download "${@:2}" &&
    printf '%s\n' ./*.deb | xargs -I {} dpkg-deb -x {} files
)

# conda-forge's Prometheus has no promtool. Debian's has, or has it in a package of its own.
install_promtool() {
  local folder=$toolchain/debian
  { unpack_debian "$folder" promtool 2>/dev/null || unpack_debian "$folder" prometheus; } &&
    install -D "$folder/files/usr/bin/promtool" "$toolchain/bin/promtool"
}

install_test_tools() {
  install_python requirements-dev.txt
  install_ghz
  command -v promtool >/dev/null || install_promtool >&2 ||
    echo "dev: found no promtool, so the tests that need it will be skipped" >&2
}
