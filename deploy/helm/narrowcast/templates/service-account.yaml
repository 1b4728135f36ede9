{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "narrowcast.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "narrowcast.labels" (list .) | nindent 4 }}
  annotations: {{- include "narrowcast.strings" (list .Values.serviceAccount.annotations) | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
