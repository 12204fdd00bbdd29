{{/* The name of the release's objects. It leaves room for the suffixes that Kubernetes adds. */}}
{{- define "witness.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "witness.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "witness.metadata" -}}
name: {{ include "witness.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "witness.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* What both containers have in common. */}}
{{- define "witness.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* toToml would write a whole number as a float, which the witness refuses. These values are the same in JSON and TOML. */}}
{{- define "witness.toml" -}}
listen = "{{ .Values.listenAddress }}:7421"
tls-cert = "/etc/counterfoil/tls/tls.crt"
tls-key = "/etc/counterfoil/tls/tls.key"
{{- with .Values.ledgers }}
ledger = {{ toJson . }}
{{- end }}
{{- with .Values.logs }}
log = {{ toJson . }}
{{- end }}
{{- range $key, $value := .Values.config }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
