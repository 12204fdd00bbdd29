{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ledger.name" . }}
  {{- include "ledger.metadata" (list . "ledger") | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "ledger.selector" (list . "ledger") | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      tlsConfig: {{- toYaml .Values.podMonitor.tlsConfig | nindent 8 }}
      authorization:
        credentials: {name: {{ quote .Values.podMonitor.tokenSecretName }}, key: token}
{{- end }}
