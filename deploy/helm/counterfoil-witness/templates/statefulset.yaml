# Unlike a Deployment, a StatefulSet starts no new pod until the old one is known to have ended.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "witness.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "witness.name" . }}
  # With the default policy, an upgrade could not replace a pod that fails to start.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "witness.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "witness.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ print (include "witness.toml" .) .Values.restore.resumeFrom | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: witness
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service's variables would start with COUNTERFOIL_WITNESS_, as the witness's options do.
      enableServiceLinks: false
      # At SIGTERM the witness answers what it has accepted, within about 15 seconds.
      terminationGracePeriodSeconds: 30
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- pick .Values "imagePullSecrets" "affinity" "nodeSelector" "tolerations" "priorityClassName" | toYaml | nindent 6 }}
      initContainers:
        - name: init
          {{- include "witness.container" . | nindent 10 }}
          command:
            - counterfoil-witness
            - init
            - /var/lib/counterfoil/data
            - {{ printf "--name=%s" .Values.name | quote }}
            - --key-type={{ .Values.keyType }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/counterfoil}
      containers:
        - name: witness
          {{- include "witness.container" . | nindent 10 }}
          command:
            - counterfoil-witness
            - serve
            - /var/lib/counterfoil/data
            - --config=/etc/counterfoil/config/witness.toml
            {{- if .Values.restore.restored }}
            - --restored
            {{- end }}
            {{- range $index, $_ := .Values.restore.resumeFrom }}
            - --resume-from=/etc/counterfoil/config/resume-{{ $index }}
            {{- end }}
            {{- range .Values.restore.neverSigned }}
            - {{ printf "--never-signed=%s" . | quote }}
            {{- end }}
          workingDir: /var/lib/counterfoil
          env: {{- toYaml .Values.env | nindent 12 }}
          ports:
            - {name: https, containerPort: 7421}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A restored witness fails /readyz until the ledger has reached it and brought it up to date.
          readinessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/counterfoil}
            - {name: config, mountPath: /etc/counterfoil/config, readOnly: true}
            - {name: tls, mountPath: /etc/counterfoil/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ include "witness.name" . }}}
        - name: tls
          # The mode is 0440: a Secret's files belong to root, and to the group fsGroup.
          secret: {secretName: {{ quote .Values.tls.secretName }}, defaultMode: 288}
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Retain
    whenDeleted: Retain
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [{{ .Values.persistence.accessMode }}]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
