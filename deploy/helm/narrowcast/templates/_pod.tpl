{{/* What the server's pods and the test pod have in common. */}}

{{- define "narrowcast.image" -}}
{{- $image := .Values.image -}}
{{- $tag := include "narrowcast.text" ($image.tag | default .Chart.AppVersion) -}}
{{- $version := $image.digest | empty | ternary (print ":" $tag) (print "@" $image.digest) -}}
image: {{ print (required "image.repository must name an image" $image.repository) $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* Empty for the namespace's default account. */}}
{{- define "narrowcast.serviceAccountName" -}}
{{- $account := .Values.serviceAccount -}}
{{- if $account.name }}{{ include "narrowcast.text" $account.name }}
{{- else if $account.create }}{{ include "narrowcast.name" . }}{{ end -}}
{{- end -}}

{{- define "narrowcast.restricted" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end -}}

{{/* The two security contexts repeat values.yaml, so that a missing value never loosens a pod. */}}
{{- define "narrowcast.containerSecurityContext" -}}
securityContext:
  {{- with .Values.securityContext }}{{ toYaml . | nindent 2 }}{{ else }}
  readOnlyRootFilesystem: true
  {{- include "narrowcast.restricted" . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "narrowcast.podSettings" -}}
securityContext:
  {{- with .Values.podSecurityContext }}{{ toYaml . | nindent 2 }}{{ else }}
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
  {{- end }}
{{- with include "narrowcast.serviceAccountName" . }}
serviceAccountName: {{ quote . }}
{{- end }}
automountServiceAccountToken: false
imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 2 }}
nodeSelector: {{- include "narrowcast.strings" (list .Values.nodeSelector) | nindent 2 }}
tolerations:
  {{- if .Values.gpu.enabled }}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- with .Values.tolerations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}
