{{- range $key, $dashboard := .Values.dashboards }}
{{- $name := printf "%s-dashboard-%s" (include "pumphouse.fullname" $) $key }}
{{- if gt (len $name) 63 }}
{{- fail (printf "dashboards.%s would have the Service %s, which is over 63 characters: shorten its name." $key $name) }}
{{- end }}
{{- $own := dict "app.kubernetes.io/component" "dashboard" "pumphouse.dev/dashboard" $key }}
{{- $selector := merge (deepCopy $own) (include "pumphouse.selectorLabels" $ | fromYaml) }}
{{- $labels := merge (deepCopy $own) (include "pumphouse.labels" $ | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" ($dashboard.namespace | default $.Release.Namespace) "labels" $labels }}
{{- $store := $dashboard.store }}
{{- $proxy := $dashboard.signIn.proxy | default dict }}
{{- $policy := $dashboard.networkPolicy | default dict }}
{{- $args := list "dashboard" "--host=*" }}
{{- range $field := list "readOnly" "hidePayloads" "hidePayloadsFromViewers" "proxyStripsPrefix" }}
{{- if get $dashboard $field }}{{ $args = append $args (print "--" (kebabcase $field)) }}{{ end }}
{{- end }}
{{- with $dashboard.prefix }}{{ $args = append $args (print "--prefix=" .) }}{{ end }}
{{- range $field := list "userHeader" "groupsHeader" "groupsSeparator" }}
{{- with get $proxy $field }}{{ $args = append $args (print "--" (kebabcase $field) "=" .) }}{{ end }}
{{- end }}
{{- range $field, $option := dict "addresses" "trusted-proxy" "viewers" "viewer" "viewerGroups" "viewer-group" "operators" "operator" "operatorGroups" "operator-group" }}
{{- range get $proxy $field | default list }}{{ $args = append $args (print "--" $option "=" .) }}{{ end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 1 $dashboard }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $labels) ($dashboard.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml ($dashboard.podAnnotations | default dict) | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $dashboard $field | default (get $.Values $field) }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: dashboard
          image: {{ include "pumphouse.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [pumphouse]
          args: {{ toJson $args | replace "$" "$$" }}
          env:
            # The kubelet refreshes a mounted Secret, so a changed password needs no restart.
            - {name: PUMPHOUSE_URL_FILE, value: /etc/pumphouse/store/url}
            {{- if $store.caFrom }}
            - {name: PUMPHOUSE_CA_FILE, value: /etc/pumphouse/store/ca.crt}
            {{- end }}
            {{- with $store.schema }}
            - {name: PUMPHOUSE_SCHEMA, value: {{ quote . }}}
            {{- end }}
            {{- with $dashboard.signIn.tokenFrom }}
            - name: PUMPHOUSE_DASHBOARD_TOKEN
              valueFrom: {secretKeyRef: {{ merge (deepCopy .) (dict "key" "token") | toJson }}}
            {{- end }}
            {{- with $proxy.secretFrom }}
            - name: PUMPHOUSE_DASHBOARD_PROXY_SECRET
              valueFrom: {secretKeyRef: {{ merge (deepCopy .) (dict "key" "secret") | toJson }}}
            {{- end }}
            {{- with $dashboard.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9799}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{- $dashboard.resources | default (dict "requests" (dict "cpu" "50m" "memory" "96Mi") "limits" (dict "memory" "512Mi")) | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: store, mountPath: /etc/pumphouse/store, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        {{- with $dashboard.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: store
          projected:
            sources:
              - secret:
                  name: {{ quote $store.urlFrom.name }}
                  items: [{key: {{ $store.urlFrom.key | default "uri" | quote }}, path: url}]
              {{- with $store.caFrom }}
              - secret:
                  name: {{ quote .name }}
                  items: [{key: {{ .key | default "ca.crt" | quote }}, path: ca.crt}]
              {{- end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 9799, targetPort: http}
{{- if dig "enabled" true $policy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would admit everyone, so without peers there is no rule. */}}
  {{- with $policy.from }}
  ingress:
    - ports: [{protocol: TCP, port: 9799}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    {{- include "pumphouse.dnsEgress" $ | nindent 4 }}
    {{- with $policy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - ports: [{protocol: TCP}, {protocol: UDP, port: 1434}]
    {{- end }}
{{- end }}
{{- with $dashboard.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- merge (dict "annotations" (.annotations | default dict)) $metadata | toYaml | nindent 2 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecretName }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: {{ $dashboard.prefix | default "/" | quote }}
            pathType: Prefix
            backend:
              service: {name: {{ quote $name }}, port: {name: http}}
{{- end }}
{{- end }}
