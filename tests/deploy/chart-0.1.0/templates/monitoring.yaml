{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "narrowcast.metadata" (list . .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "narrowcast.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "narrowcast.metadata" (list . .Values.prometheusRule.labels) }}
spec:
  {{- $own := printf "job=%q, namespace=%q" (include "narrowcast.name" .) .Release.Namespace }}
  {{- .Files.Get "alerts.yaml" | replace "job=\"narrowcast\"" $own | nindent 2 }}
{{- end }}
