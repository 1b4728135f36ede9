{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "narrowcast.metadata" (list .) }}
spec:
  podSelector:
    matchLabels: {{- include "narrowcast.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with no peers would admit everyone, so an empty list gives no rule.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: 50051}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 9464}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if .Values.tests.enabled }}
    - ports: [{port: 50051}]
      from:
        - podSelector:
            matchLabels: {{- include "narrowcast.testSelector" . | nindent 14 }}
    {{- end }}
{{- end }}
