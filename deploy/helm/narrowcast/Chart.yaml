apiVersion: v2
name: narrowcast
description: Converts tensors between number formats on a GPU, over gRPC
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0" # For gRPC probes.
