# Turns on every object that needs no Prometheus Operator, and gives the optional settings a value.
image:
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: pull}]
server: {maxMessageBytes: 33554432, logLevel: debug, logFormat: json, transport: grpc}
env:
  - {name: GRPC_VERBOSITY, value: ERROR}
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
# More than Kubernetes' default progress deadline, which it refuses.
minReadySeconds: 900
service: {type: LoadBalancer, annotations: {example.com/internal: true}}
autoscaling: {enabled: true}
tls: {secretName: certs, requireClientCertificate: true}
networkPolicy: {enabled: true}
tests: {serverName: convert.example, clientSecretName: tester}
serviceAccount: {create: true, name: converter, annotations: {example.com/role: reader}}
podSecurityContext: {runAsUser: 1000650000, fsGroup: null}
securityContext: {runAsGroup: 2000}
commonLabels: {team: inference, cost-centre: 20240101}
podLabels: {team: serving}
priorityClassName: urgent
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
  - {maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {team: serving}}}
