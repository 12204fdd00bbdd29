apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ledger.name" . }}
  {{- include "ledger.metadata" (list . "ledger") | nindent 2 }}
data:
  ledger.toml: | {{- include "ledger.toml" . | trim | nindent 4 }}
  policy: | {{- trim .Values.policy | nindent 4 }}
  {{- with .Values.witnessCA }}
  witness-ca.pem: | {{- trim . | nindent 4 }}
  {{- end }}
