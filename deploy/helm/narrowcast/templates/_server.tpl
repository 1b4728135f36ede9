{{/* GKE mounts the driver in /usr/local/nvidia, and leaves it to the pod to look there. */}}
{{- define "narrowcast.serverEnv" -}}
{{- $env := .Values.env | default list -}}
{{- $names := list -}}
{{- range $env }}{{ $names = append $names .name }}{{ end -}}
{{- if and .Values.gpu.enabled (not (has "LD_LIBRARY_PATH" $names)) -}}
{{- $env = prepend $env (dict "name" "LD_LIBRARY_PATH" "value" "/usr/local/nvidia/lib64") -}}
{{- end -}}
{{- toYaml $env -}}
{{- end -}}

{{- define "narrowcast.serverContainer" -}}
{{- $server := .Values.server -}}
name: server
{{- include "narrowcast.image" . | nindent 0 }}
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
  {{- with $server.extraArgs }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with include "narrowcast.serverEnv" . | fromYamlArray }}
env: {{- toYaml . | nindent 2 }}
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
{{- include "narrowcast.checkMemory" (list . ($resources.limits | default dict)) }}
resources: {{- toYaml $resources | nindent 2 }}
{{- include "narrowcast.containerSecurityContext" . | nindent 0 }}
volumeMounts:
  {{- if .Values.tls.secretName }}
  - {name: tls, mountPath: /etc/narrowcast, readOnly: true}
  {{- end }}
  {{- if .Values.regions.enabled }}
  - {name: regions, mountPath: /run/narrowcast}
  {{- end }}
{{- end -}}
