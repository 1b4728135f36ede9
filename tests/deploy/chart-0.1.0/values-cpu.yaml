# For a cluster with no GPU. The results are the same, bit for bit.
gpu:
  enabled: false
server:
  maxInflightBytes: 512MiB
resources:
  requests: {cpu: "1", memory: 1280Mi}
  limits: {memory: 1280Mi}
strategy:
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
