# Programs that the tests, the linters and the load test run. ./dev installs them into .toolchain/tools.
name: narrowcast-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7
  - etcd=3.4
  - go-nocgo=1.26
  - iverilog=13_0
  - kubernetes-helm=4.2
  - kubernetes-server=1.34
  - prometheus=2.34
