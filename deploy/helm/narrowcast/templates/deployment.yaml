{{- $server := .Values.server -}}
{{- if and .Values.tls.requireClientCertificate (not .Values.tls.secretName) -}}
{{- fail "tls.requireClientCertificate needs tls.secretName" -}}
{{- end -}}
{{- $clients := ternary .Values.regions.clients list .Values.regions.enabled -}}
{{- if and $clients (semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version) -}}
{{- fail (printf "regions.clients makes the server a native sidecar, which needs Kubernetes 1.29, and this is %s" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- $selector := include "narrowcast.selector" . | fromYaml -}}
{{- range $value := list "commonLabels" "podLabels" }}{{ range $label, $_ := index $.Values $value -}}
{{- if hasKey $selector $label -}}
{{- fail (printf "%s sets %s, which the selector needs; use another label" $value $label) -}}
{{- end }}{{ end }}{{ end -}}
{{- $minReadySeconds := required "minReadySeconds must be set; 0 lets calls fail in an upgrade" .Values.minReadySeconds | int -}}
apiVersion: apps/v1
kind: Deployment
{{ include "narrowcast.metadata" (list .) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy: {{- toYaml .Values.strategy | nindent 4 }}
  minReadySeconds: {{ $minReadySeconds }}
  # Kubernetes' usual ten minutes, which must not include the wait above.
  progressDeadlineSeconds: {{ add $minReadySeconds 600 }}
  selector:
    matchLabels: {{- include "narrowcast.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "narrowcast.strings" (list .Values.commonLabels .Values.podLabels $selector) | nindent 8 }}
      annotations: {{- include "narrowcast.strings" (list .Values.podAnnotations) | nindent 8 }}
    spec:
      {{- if and .Values.gpu.enabled .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ .Values.gpu.runtimeClassName | quote }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "narrowcast.podSettings" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $server.drainDelaySeconds $server.shutdownTimeoutSeconds 5 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
        {{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range .Values.topologySpreadConstraints | default (list $overNodes) }}
        {{- $pods := hasKey . "labelSelector" | ternary .labelSelector (dict "matchLabels" $selector) }}
        - {{- set (deepCopy .) "labelSelector" $pods | toYaml | nindent 10 }}
        {{- end }}
      {{- if $clients }}
      # As a native sidecar, the server is up before its clients start, and until they have ended.
      initContainers:
        - restartPolicy: Always
          {{- include "narrowcast.serverContainer" . | nindent 10 }}
      {{- end }}
      containers:
        {{- if not $clients }}
        - {{- include "narrowcast.serverContainer" . | nindent 10 }}
        {{- end }}
        {{- range $clients }}
        {{- $client := merge (deepCopy .) (dict "securityContext" (include "narrowcast.restricted" $ | fromYaml)) }}
        {{- $_ := set $client "env" (prepend (.env | default list) (dict "name" "NARROWCAST_SERVER" "value" (include "narrowcast.socket" $))) }}
        {{- $_ := set $client "volumeMounts" (append (.volumeMounts | default list) (dict "name" "regions" "mountPath" "/run/narrowcast")) }}
        - {{- toYaml $client | nindent 10 }}
        {{- end }}
      volumes:
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if .Values.regions.enabled }}
        - {name: regions, emptyDir: {medium: Memory, sizeLimit: {{ include "narrowcast.text" .Values.regions.size | quote }}}}
        {{- end }}
