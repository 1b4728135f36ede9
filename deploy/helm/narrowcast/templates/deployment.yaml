{{- $server := .Values.server -}}
{{- if and .Values.tls.requireClientCertificate (not .Values.tls.secretName) -}}
{{- fail "tls.requireClientCertificate needs tls.secretName" -}}
{{- end -}}
{{- $selector := include "narrowcast.selector" . | fromYaml -}}
{{- range $value := list "commonLabels" "podLabels" }}{{ range $label, $_ := index $.Values $value -}}
{{- if hasKey $selector $label -}}
{{- fail (printf "%s sets %s, which the selector needs; use another label" $value $label) -}}
{{- end }}{{ end }}{{ end -}}
{{- /* This repeats values.yaml for --reuse-values. `default` would replace a 0 as well. */ -}}
{{- $minReadySeconds := kindIs "invalid" .Values.minReadySeconds | ternary 100 .Values.minReadySeconds | int -}}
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
      containers:
        - name: server
          {{- include "narrowcast.image" . | nindent 10 }}
          args:
            - --device={{ ternary "gpu" "cpu" .Values.gpu.enabled }}
            - --listen=0.0.0.0:50051{{ if .Values.regions.enabled }},{{ include "narrowcast.socket" . }}{{ end }}
            - --health_listen=0.0.0.0:50052
            - --metrics_listen=0.0.0.0:9464
            - {{ printf "--max_inflight_bytes=%s" (include "narrowcast.text" $server.maxInflightBytes) | quote }}
            - {{ printf "--max_message_bytes=%s" (include "narrowcast.text" $server.maxMessageBytes) | quote }}
            - --drain_delay={{ int $server.drainDelaySeconds }}s
            - --shutdown_timeout={{ int $server.shutdownTimeoutSeconds }}s
            - --max_connection_age={{ int $server.maxConnectionAgeSeconds }}s
            {{- with $server.logLevel }}
            - --log_level={{ . }}
            {{- end }}
            {{- with $server.logFormat }}
            - --log_format={{ . }}
            {{- end }}
            {{- with $server.transport }}
            - --transport={{ . }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls_cert=/etc/narrowcast/tls.crt
            - --tls_key=/etc/narrowcast/tls.key
            {{- end }}
            {{- if .Values.tls.requireClientCertificate }}
            - --tls_client_ca=/etc/narrowcast/ca.crt
            {{- end }}
            {{- if .Values.regions.enabled }}
            - --region_dir=/run/narrowcast
            - {{ printf "--max_region_bytes=%s" (include "narrowcast.text" .Values.regions.size) | quote }}
            {{- end }}
            {{- with $server.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          # The kubelet cannot speak TLS, so the probes have a port of their own.
          startupProbe: {grpc: {port: 50052, service: liveness}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {grpc: {port: 50052}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {grpc: {port: 50052, service: liveness}, periodSeconds: 10, timeoutSeconds: 5}
          {{- $resources := deepCopy .Values.resources }}
          {{- if .Values.gpu.enabled }}
          {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpu.count)) }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          {{- include "narrowcast.containerSecurityContext" . | nindent 10 }}
          volumeMounts:
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/narrowcast, readOnly: true}
            {{- end }}
            {{- if .Values.regions.enabled }}
            - {name: regions, mountPath: /run/narrowcast}
            {{- end }}
        {{- range ternary .Values.regions.clients list .Values.regions.enabled }}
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
