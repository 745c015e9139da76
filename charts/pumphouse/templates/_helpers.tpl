{{- define "pumphouse.fullname" -}}
{{- if contains "pumphouse" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-pumphouse" .Release.Name }}{{ end }}
{{- end }}

{{/* For what lives outside the release's namespace, where two releases may share a name. */}}
{{- define "pumphouse.globalName" -}}
{{ include "pumphouse.fullname" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "pumphouse.selectorLabels" -}}
app.kubernetes.io/name: pumphouse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "pumphouse.labels" -}}
{{ include "pumphouse.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "pumphouse.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "pumphouse.dnsEgress" -}}
# DNS may be served by a node, and OpenShift serves it on 5353.
- ports:
    {{- range $port := list 53 5353 }}
    - {protocol: UDP, port: {{ $port }}}
    - {protocol: TCP, port: {{ $port }}}
    {{- end }}
{{- end }}
