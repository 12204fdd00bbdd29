apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ledger.name" . }}
  {{- include "ledger.metadata" (list . "ledger") | nindent 2 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
automountServiceAccountToken: false
