apiVersion: v1
kind: Service
metadata:
  name: {{ include "ledger.name" . }}
  {{- include "ledger.metadata" (list . "router") | nindent 2 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # This keeps each client's address, by which its connections are limited.
  externalTrafficPolicy: Local
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector: {{- include "ledger.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
---
# It gives each ledger the name by which the routers find it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ledger.name" . }}-pods
  {{- include "ledger.metadata" (list . "ledger") | nindent 2 }}
spec:
  clusterIP: None
  # A pod may lead before its probe has passed.
  publishNotReadyAddresses: true
  selector: {{- include "ledger.selector" (list . "ledger") | nindent 4 }}
  ports:
    - {name: https, port: 7420, targetPort: https}
