# docs/kubernetes.md explains the chart, and docs/operations.md sizing, the flags and the alerts.

image:
  # No image is published. Build the Dockerfile, and push it where your cluster can pull it.
  repository: narrowcast
  tag: "" # The chart's appVersion if empty.
  digest: "" # sha256:... It takes the place of the tag.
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
  # These three are the server's own defaults if empty.
  logLevel: "" # debug, info, warning or error
  logFormat: "" # text or json
  transport: "" # native or grpc
  extraArgs: []

# The server container's variables, as a list in Kubernetes' form. With a GPU, LD_LIBRARY_PATH is
# /usr/local/nvidia/lib64 unless this sets it.
env: []

# The memory limit must be at least twice maxInflightBytes, 256Mi, and 256Mi more for each GPU.
# The GPU limit is added from gpu.count.
resources:
  requests: {cpu: "4", memory: 5Gi}
  limits: {memory: 5Gi}

# A surge pod would stay Pending on a cluster with no spare GPU.
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}

# How long a new pod serves before the next old one is stopped. Clients must have found it by then:
# allow for the DNS cache (30 s), and for the longer of 1.1 times server.maxConnectionAgeSeconds and
# the 30 s that stock gRPC clients leave between lookups.
minReadySeconds: 100

service:
  # There is always a headless Service. ClusterIP, NodePort or LoadBalancer adds one named NAME-vip.
  type: ""
  # NodePort and LoadBalancer are refused without tls.requireClientCertificate, unless this is true.
  allowUnauthenticated: false
  # For the added Service if there is one, or else for the headless one.
  annotations: {}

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
  # The pod's main containers, with the server as their native sidecar, which needs Kubernetes 1.29.
  # Each gets /run/narrowcast, and NARROWCAST_SERVER.
  clients: []

# The pod of `helm test`. While it is enabled, the NetworkPolicy admits it.
tests:
  enabled: true
  # A name in the server's certificate, if that lacks NAME.NAMESPACE.svc.
  serverName: ""
  # For mutual TLS, a Secret with a client's tls.crt and tls.key. The server's own if empty.
  clientSecretName: ""

# The server never calls the Kubernetes API, so the account's token is not mounted.
serviceAccount:
  create: false
  name: "" # If empty, the created account is named like the Deployment.
  annotations: {}

# These meet the restricted Pod Security level. Set a key to null to remove it.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# For every object and pod, and for the server's pods alone. Neither may set the selector's labels,
# app.kubernetes.io/name and app.kubernetes.io/instance.
commonLabels: {}
podLabels: {}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
# If empty, replicas prefer different nodes. A constraint with no labelSelector gets the chart's.
topologySpreadConstraints: []
