{{- $name := include "ledger.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "ledger.metadata" (list . "ledger") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # No pod waits for one whose node is lost.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ .Values.updateStrategy }}
  selector:
    matchLabels: {{- include "ledger.selector" (list . "ledger") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ledger.selector" (list . "ledger") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ print (include "ledger.toml" .) .Values.policy .Values.witnessCA | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: ledger
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "ledger.podSpec" (list . "ledger") | nindent 6 }}
      serviceAccountName: {{ $name }}
      # At SIGTERM the ledger answers what it has accepted, within about 15 seconds, and hands the lead over.
      terminationGracePeriodSeconds: 30
      initContainers:
        - name: init
          {{- include "ledger.image" . | nindent 10 }}
          command:
            - counterfoil-ledger
            - init
            - /var/lib/counterfoil/data
            - {{ printf "--origin=%s" .Values.origin | quote }}
            - --keys=/etc/counterfoil/keys/keys
            - --authenticate
            {{- if .Values.bootstrap }}
            - --bootstrap
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/counterfoil}
            - {name: keys, mountPath: /etc/counterfoil/keys, readOnly: true}
      containers:
        - name: ledger
          {{- include "ledger.image" . | nindent 10 }}
          command:
            - counterfoil-ledger
            - serve
            - /var/lib/counterfoil/data
            - --config=/etc/counterfoil/config/ledger.toml
          workingDir: /var/lib/counterfoil
          env: {{- toYaml .Values.env | nindent 12 }}
          {{- with .Values.bucket.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: https, containerPort: 7420}
          # A new pod listens only once it has caught up with the bucket.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (int .Values.startupSeconds) 2 }}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Only the leader passes /readyz, which the routers check. A standby must count for the disruption budget.
          readinessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/counterfoil}
            - {name: config, mountPath: /etc/counterfoil/config, readOnly: true}
            - {name: tls, mountPath: /etc/counterfoil/tls, readOnly: true}
            {{- if .Values.files.secretName }}
            - {name: files, mountPath: /etc/counterfoil/secrets, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- range $volume, $given := pick .Values "keys" "tls" "files" }}
        {{- with $given.secretName }}
        - name: {{ $volume }}
          # The mode is 0440: a Secret's files belong to root, and to the group fsGroup.
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  # A standby that no longer runs would keep content that is erased later, so its volume goes with it.
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Delete
    whenDeleted: Retain
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
