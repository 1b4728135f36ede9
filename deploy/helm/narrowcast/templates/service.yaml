{{- $service := .Values.service -}}
{{- $exposed := has $service.type (list "NodePort" "LoadBalancer") -}}
{{- if and $exposed (not .Values.tls.requireClientCertificate) (not $service.allowUnauthenticated) -}}
{{- fail (printf "service.type is %s, which lets anyone who can reach it from outside the cluster use the server; set tls.secretName and tls.requireClientCertificate=true, or else service.allowUnauthenticated=true" $service.type) -}}
{{- end -}}
# Headless, so that clients see every replica and balance calls, not connections. Here and in the
# NetworkPolicy the pods' ports go by number, since not every cluster finds a sidecar's by name.
apiVersion: v1
kind: Service
{{ include "narrowcast.metadata" (list .) }}
  {{- if and $service.annotations (not $service.type) }}
  annotations: {{- include "narrowcast.strings" (list $service.annotations) | nindent 4 }}
  {{- end }}
spec:
  clusterIP: None
  selector: {{- include "narrowcast.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: metrics, port: 9464}
{{- if $service.type }}
---
# A second Service, because a headless one cannot be given an address later, and because the metrics
# must stay inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "narrowcast.nameWith" (list . "vip") }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "narrowcast.labels" (list .) | nindent 4 }}
  annotations: {{- include "narrowcast.strings" (list $service.annotations) | nindent 4 }}
spec:
  type: {{ $service.type }}
  selector: {{- include "narrowcast.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
{{- end }}
