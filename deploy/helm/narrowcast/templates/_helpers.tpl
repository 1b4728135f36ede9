{{- define "narrowcast.name" -}}
{{- ternary .Release.Name (printf "%s-narrowcast" .Release.Name) (contains "narrowcast" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the chart's context and a suffix of up to four letters. */}}
{{- define "narrowcast.nameWith" -}}
{{ include "narrowcast.name" (first .) | trunc 58 | trimSuffix "-" }}-{{ last . }}
{{- end -}}

{{- define "narrowcast.host" -}}{{ include "narrowcast.name" . }}.{{ .Release.Namespace }}.svc{{- end -}}

{{- define "narrowcast.selector" -}}
app.kubernetes.io/name: narrowcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Its name differs from the server's, so that the Service sends the test pod no calls. */}}
{{- define "narrowcast.testSelector" -}}
app.kubernetes.io/name: narrowcast-test
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* A value as text. YAML would print a large whole number with an exponent. */}}
{{- define "narrowcast.text" -}}
{{ if and (kindIs "float64" .) (eq (floor .) .) }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end -}}

{{/* Merges a list of maps of labels or annotations, which must be strings. Later maps win. */}}
{{- define "narrowcast.strings" -}}
{{- $merged := dict -}}
{{- range . }}{{ range $key, $value := . }}{{ if not (kindIs "invalid" $value) -}}
{{- $_ := set $merged $key (include "narrowcast.text" $value) -}}
{{- end }}{{ end }}{{ end -}}
{{- toYaml $merged -}}
{{- end -}}

{{/* Takes the chart's context and any extra labels. */}}
{{- define "narrowcast.labels" -}}
{{- $ := first . -}}
{{- $own := include "narrowcast.selector" $ | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" $.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $.Release.Service -}}
{{- include "narrowcast.strings" (concat (list $own $.Values.commonLabels) (rest .)) -}}
{{- end -}}

{{/* Takes the same. */}}
{{- define "narrowcast.metadata" -}}
metadata:
  name: {{ include "narrowcast.name" (first .) }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels: {{- include "narrowcast.labels" . | nindent 4 }}
{{- end -}}

{{- define "narrowcast.socket" -}}unix:/run/narrowcast/socket{{- end -}}
