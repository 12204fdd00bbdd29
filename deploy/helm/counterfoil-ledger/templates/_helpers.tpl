{{/* The name of the release's objects. It leaves room for the suffixes that Kubernetes adds. */}}
{{- define "ledger.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{/* Takes the chart's context and a component: ledger or router. */}}
{{- define "ledger.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: {{ $root.Chart.Name }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the same, and gives an object's namespace and labels. */}}
{{- define "ledger.metadata" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "ledger.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the same, and gives what the pods of both components have in common. */}}
{{- define "ledger.podSpec" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
# A Service's variables would start with COUNTERFOIL_LEDGER_, as the ledger's options do.
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
affinity:
  podAntiAffinity:
    {{- if eq $values.antiAffinity "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "ledger.selector" . | nindent 12 }}
    {{- end }}
    preferredDuringSchedulingIgnoredDuringExecution:
      {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
      - weight: 100
        podAffinityTerm:
          topologyKey: {{ . }}
          labelSelector:
            matchLabels: {{- include "ledger.selector" $ | nindent 14 }}
      {{- end }}
{{- with pick $values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "ledger.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "ledger.toml" -}}
listen = "{{ .Values.listenAddress }}:7420"
tls-cert = "/etc/counterfoil/tls/tls.crt"
tls-key = "/etc/counterfoil/tls/tls.key"
bucket = {{ toJson .Values.bucket.url }}
policy = "policy"
{{- if .Values.witnessCA }}
witness-ca = "witness-ca.pem"
{{- end }}
{{- /* toToml would write a whole number as a float, which the ledger refuses. These values are the same in JSON and TOML. */}}
{{- range $key, $value := omit .Values.config "oidc" "workload" "webhook" }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{ toToml (pick .Values.config "oidc" "workload" "webhook") }}
{{- end }}

{{- define "ledger.haproxy" -}}
{{- $name := include "ledger.name" . }}
{{- $connections := div (int (get .Values.config "max-connections")) 4 -}}
global
  # The probes have connections of their own.
  maxconn {{ add $connections 64 }}
  nbthread 2
  hard-stop-after 15s

defaults
  mode tcp
  timeout connect 2s
  # A stream may be silent for long. The ledger closes idle connections itself.
  timeout client 24h
  timeout server 24h
  timeout client-fin 30s
  option tcpka

resolvers cluster
  parse-resolv-conf
  hold valid 1s

frontend clients
  bind {{ .Values.listenAddress }}:7420
  maxconn {{ $connections }}
  # The ledger sees only this router's address, so the limit for one client's address is kept here.
  stick-table type ipv6 size 100k expire 1m store conn_cur
  tcp-request connection track-sc0 src
  tcp-request connection reject if { sc0_conn_cur gt {{ div $connections 4 }} }
  default_backend leader

backend leader
  # Only the leader passes this check. The check sends no credential, and clients verify the certificate themselves.
  option httpchk GET /readyz
  timeout check 3s
  # A connection that a dead leader refuses is tried again, at the next leader if there is one by then.
  retries 5
  option redispatch 1
  default-server check check-ssl verify none inter 2s fastinter 250ms downinter 500ms rise 1 fall 2
  # A client would otherwise keep its connection to a leader that has become a standby.
  default-server on-marked-down shutdown-sessions
  default-server resolvers cluster resolve-prefer {{ ternary "ipv4" "ipv6" (eq .Values.listenAddress "0.0.0.0") }} init-addr none
  {{- range until (int .Values.replicas) }}
  server {{ $name }}-{{ . }} {{ $name }}-{{ . }}.{{ $name }}-pods.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:7420
  {{- end }}

frontend probes
  mode http
  bind {{ .Values.listenAddress }}:8404
  timeout client 5s
  monitor-uri /livez
{{ end }}
