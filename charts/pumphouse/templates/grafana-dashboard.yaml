{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pumphouse.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (deepCopy .Values.grafanaDashboard.labels) (include "pumphouse.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  pumphouse-pickup.json: |
    {{- .Files.Get "dashboards/pickup.json" | nindent 4 }}
{{- end }}
