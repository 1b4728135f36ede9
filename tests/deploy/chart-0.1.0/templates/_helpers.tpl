{{- define "narrowcast.name" -}}
{{- ternary .Release.Name (printf "%s-narrowcast" .Release.Name) (contains "narrowcast" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "narrowcast.selector" -}}
app.kubernetes.io/name: narrowcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the chart's context and any extra labels. */}}
{{- define "narrowcast.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ include "narrowcast.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "narrowcast.selector" $ | nindent 4 }}
    app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ $.Release.Service }}
    {{- range rest . }}{{ with . }}{{ toYaml . | nindent 4 }}{{ end }}{{ end }}
{{- end -}}

{{- define "narrowcast.restricted" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end -}}

{{- define "narrowcast.socket" -}}unix:/run/narrowcast/socket{{- end -}}

{{/* A size from the values. YAML would print a large plain number with an exponent. */}}
{{- define "narrowcast.bytes" -}}{{ if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end }}{{- end -}}
