# docs/operations.md explains sizing, the flags and the alerts.

image:
  # No image is published. Build the Dockerfile, and push it where your cluster can pull it.
  repository: narrowcast
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

gpu:
  enabled: true
  count: 1
  runtimeClassName: nvidia

server:
  maxInflightBytes: 2GiB
  maxMessageBytes: 64MiB
  # The pod's grace period is these two and 5 more.
  drainDelaySeconds: 10
  shutdownTimeoutSeconds: 20
  # New replicas get their share of the traffic within this time.
  maxConnectionAgeSeconds: 60
  extraArgs: []

# Keep the memory above twice maxInflightBytes. The GPU limit is added from gpu.count.
resources:
  requests: {cpu: "4", memory: 5Gi}
  limits: {memory: 5Gi}

# A surge pod would stay Pending on a cluster with no spare GPU.
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# By CPU, which is what inline tensors run out of first.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  targetCPUUtilizationPercentage: 70

tls:
  # A Secret with tls.crt and tls.key, as cert-manager writes it. Empty for plaintext.
  secretName: ""
  # Admits only clients with a certificate from the Secret's ca.crt.
  requireClientCertificate: false

networkPolicy:
  enabled: false
  # NetworkPolicy peers. By default, any pod in the release's namespace.
  clients: [{podSelector: {}}]
  scrapers: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]

# These two need the Prometheus Operator's resource types.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Lets containers of the same pod use shared memory. See values-sidecar.yaml.
regions:
  enabled: false
  # Its pages count toward the memory of the container that makes them, which is the client.
  size: 8Gi
  # Containers to run beside the server. Each gets /run/narrowcast, and NARROWCAST_SERVER.
  clients: []

podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
