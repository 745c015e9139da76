{{- /* The value is missing after `helm upgrade --reuse-values` from a release without it. */}}
{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "pumphouse.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pumphouse.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pumphouse.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 8080}]
      {{- with $policy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    {{- include "pumphouse.dnsEgress" . | nindent 4 }}
    # The API server is not a pod, so no selector can name it.
    - ports:
        {{- range $policy.apiServerPorts | default (list 443 6443 8443) }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    # The operator asks a pump that is not ready for the reason.
    - ports: [{protocol: TCP, port: 9797, endPort: 9812}]
      to:
        - podSelector:
            matchExpressions: [{key: pumphouse.dev/workergroup, operator: Exists}]
          {{- with .Values.namespaces }}
          namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
          {{- else }}
          namespaceSelector: {}
          {{- end }}
    {{- with .Values.telemetry.otlpEndpoint }}
    {{- $url := urlParse . }}
    - ports: [{protocol: TCP, port: {{ regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (ternary 443 80 (eq $url.scheme "https")) }}}]
    {{- end }}
    {{- with $policy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
