{{- if not (or .Values.ledgers .Values.logs) }}
{{- fail "the witness would cosign nothing: put a public key into `ledgers` or `logs`" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "witness.metadata" . | nindent 2 }}
data:
  witness.toml: | {{- include "witness.toml" . | nindent 4 }}
  {{- range $index, $checkpoint := .Values.restore.resumeFrom }}
  resume-{{ $index }}: | {{- trim $checkpoint | nindent 4 }}
  {{- end }}
