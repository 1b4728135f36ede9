# The cluster's parts from conda-forge. ./dev cluster installs them into .toolchain/cluster/conda.
name: narrowcast-cluster
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The node.
  - cni-plugins=1.3
  - coredns=1.8
  - etcd=3.4
  - kubernetes-client=1.34
  - kubernetes-helm=4.2
  - kubernetes-server=1.34
  - patchelf=0.19
  - runc=1.4
  # What builds the images and NVIDIA's programs.
  - buildah=1.43
  - go-nocgo=1.26
  - micromamba=2
  - netavark=1.17 # Buildah uses the machine's own network, but does not start without this.
