{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "witness.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "witness.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      tlsConfig: {{- toYaml .Values.podMonitor.tlsConfig | nindent 8 }}
{{- end }}
