{{- $service := .Values.service | default dict -}}
# Headless, so that clients see every replica and balance calls, not connections.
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
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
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
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
{{- end }}
