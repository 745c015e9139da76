# One image serves as the operator and as the sidecar.
image:
  repository: pumphouse
  tag: "" # The chart's appVersion unless set.
  digest: "" # Wins over the tag.
  pullPolicy: IfNotPresent
# For the operator's pod. A group's pods take theirs from its template.
imagePullSecrets: []

# The namespaces to serve, each of which gets a Role. Empty serves the whole cluster.
namespaces: []

# A second replica stands by, and takes over within 15 seconds.
replicas: 1

secrets:
  # Lets the operator get (never list) Secrets. Without it no group can autoscale or be observed,
  # a missing Secret shows only in its pods' Events, and SQLite must be given as store.url.
  read: true
  # If not empty, only in these namespaces, which must exist, and in those of workerGroups.
  namespaces: []
  # If not empty, only Secrets of these names.
  names: []

# For the operator's own pods.
networkPolicy:
  enabled: true
  # The peers that may reach /metrics and the probes, as in a rule's `from`. Empty admits all.
  from: []
  # Rules for reaching the groups' stores, which may be anywhere unless you say where. DNS, the API
  # server, the pumps and telemetry.otlpEndpoint have rules of their own.
  egress:
    - ports:
        - {protocol: TCP}
        - {protocol: UDP, port: 1434} # SQL Server's named instances.
  # The API server's own port counts, and not only that of the kubernetes Service.
  apiServerPorts: [443, 6443, 8443]

crds:
  # Installs and upgrades the WorkerGroup CRD, unless something else put it there.
  install: true

telemetry:
  # OTLP/HTTP, for the operator and for every group that names none: http://collector.observability:4318
  otlpEndpoint: ""

# Container fields for every sidecar, such as resources or env. A group's template wins over them.
sidecar: {}

# How many groups roll at a time when an upgrade of this chart changes their pods.
upgradesAtOnce: 3

# Scrapes the operator and every pump. Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  # A stopping pod waits up to 15s for its last scrape. With a longer interval it may miss it.
  interval: 10s

grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

alerts:
  enabled: false
  labels: {}

rbac:
  # Adds WorkerGroups to the cluster's view, edit and admin roles.
  aggregate: true

# WorkerGroups to create, by name. Each has a spec, and may have namespace, labels and annotations.
workerGroups: {}

# Dashboards to run, by name, one for each store. docs/dashboard-access.md has every field.
dashboards: {}
  # shop:
  #   namespace: shop # That of the Secrets. The release's unless set.
  #   store: {urlFrom: {name: db-app, key: uri}}
  #   signIn: {tokenFrom: {name: dashboard, key: token}}

# The operator's pod. Dashboards share its security context, and by default its placement.
resources:
  requests: {cpu: 100m, memory: 160Mi}
  limits: {memory: 512Mi}
env: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
