{{- range list "ledger" "router" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ledger.name" $ }}{{ if eq . "router" }}-router{{ end }}
  {{- include "ledger.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ledger.selector" (list $ .) | nindent 6 }}
{{- end }}
