# The toolchain. ./dev installs it into .toolchain/, and again whenever this file changes.
name: narrowcast
channels:
  - conda-forge
  - nodefaults
dependencies:
  # CUDA 12.9, because 13 drops sm_70.
  - cuda-version=12.9
  - cuda-nvcc=12.9
  - cuda-cudart-static=12.9
  - cuda-cccl=12.9
  - cuda-nvml-dev=12.9
  - cuda-cuobjdump=12.9
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - patchelf=0.19
  # Earlier gRPC releases buffer an oversized message whole before they refuse it.
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil=20260526
  - openssl=3
  - zlib=1.3
  - libevent=2.1
  - prometheus-cpp=1.3
  - libhwy=1.4
  - jemalloc=5.3
  - cli11=2.7
  - indicators=2.3
  - nlohmann_json=3.12
  - dlpack=1.3
  - xxhash=0.8
  - libzip=1.12
  - libiconv=1.18
  # Tests and linters.
  - gtest=1.17
  - gmock=1.17
  - mpfr=4.2
  - grpcurl=1.9
  - clang-tools=22.1
  - clangxx=22.1
  - compiler-rt=22.1
  - buf=1.66
  - shellcheck=0.11
  - python=3.12
  - pip
