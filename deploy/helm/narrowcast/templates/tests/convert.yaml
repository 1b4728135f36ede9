{{- if .Values.tests.enabled }}
{{- $tls := .Values.tls }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "narrowcast.nameWith" (list . "test") }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "narrowcast.labels" (list . (include "narrowcast.testSelector" . | fromYaml)) | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # The pod stays until the next test, because Helm 3 would delete it before --logs reads it.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "narrowcast.podSettings" . | nindent 2 }}
  containers:
    - name: convert
      {{- include "narrowcast.image" . | nindent 6 }}
      command:
        - sh
        - -ec
        - |
          result=$(narrowcast convert 300 -2.5 7 --from=float32 --to=int8 "$@")
          result=$(echo $result)
          echo "300 -2.5 7 as int8 is $result, and should be 127 -2 7"
          test "$result" = "127 -2 7"
        - convert
      args:
        - --server={{ include "narrowcast.host" . }}:50051
        # DNS and the NetworkPolicy may take a while to learn of new pods.
        - --timeout=90s
        - --attempts=100
        {{- if $tls.secretName }}
        # It trusts the server's own certificate: ca.crt may be absent, or be for clients only.
        - --tls-ca=/etc/narrowcast/server/tls.crt
        {{- with .Values.tests.serverName }}
        - {{ print "--tls-server-name=" . | quote }}
        {{- end }}
        {{- end }}
        {{- if $tls.requireClientCertificate }}
        - --tls-cert=/etc/narrowcast/client/tls.crt
        - --tls-key=/etc/narrowcast/client/tls.key
        {{- end }}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {cpu: "1", memory: 256Mi}
      {{- include "narrowcast.containerSecurityContext" . | nindent 6 }}
      volumeMounts:
        {{- if $tls.secretName }}
        - {name: server, mountPath: /etc/narrowcast/server, readOnly: true}
        {{- end }}
        {{- if $tls.requireClientCertificate }}
        - {name: client, mountPath: /etc/narrowcast/client, readOnly: true}
        {{- end }}
  volumes:
    {{- with $tls.secretName }}
    - {name: server, secret: {secretName: {{ quote . }}, items: [{key: tls.crt, path: tls.crt}]}}
    {{- end }}
    {{- if $tls.requireClientCertificate }}
    - {name: client, secret: {secretName: {{ .Values.tests.clientSecretName | default $tls.secretName | quote }}}}
    {{- end }}
{{- end }}
