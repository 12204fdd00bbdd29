{{- $name := printf "%s-router" (include "ledger.name" .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "ledger.metadata" (list . "router") | nindent 2 }}
data:
  haproxy.cfg: | {{- include "ledger.haproxy" . | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "ledger.metadata" (list . "router") | nindent 2 }}
spec:
  replicas: {{ .Values.router.replicas }}
  # An extra pod might find no node without a router.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "ledger.selector" (list . "router") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ledger.selector" (list . "router") | nindent 8 }}
      annotations:
        checksum/config: {{ include "ledger.haproxy" . | sha256sum | quote }}
    spec:
      {{- include "ledger.podSpec" (list . "router") | nindent 6 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: router
          image: {{ printf "%s:%s" .Values.router.image.repository .Values.router.image.tag | quote }}
          imagePullPolicy: {{ .Values.router.image.pullPolicy }}
          command: [haproxy, -db, -f, /etc/counterfoil/router/haproxy.cfg]
          ports:
            - {name: https, containerPort: 7420}
            - {name: probes, containerPort: 8404}
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            timeoutSeconds: 5
          # The delay lets a new router find the leader before it gets connections.
          readinessProbe:
            httpGet: {path: /livez, port: probes}
            initialDelaySeconds: 3
            periodSeconds: 5
            timeoutSeconds: 5
          # New connections keep arriving until every node has dropped this pod from the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.router.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/counterfoil/router, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
