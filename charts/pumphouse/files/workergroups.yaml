# Generated from pumphouse.spec by `make crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workergroups.pumphouse.dev
spec:
  group: pumphouse.dev
  scope: Namespaced
  names:
    kind: WorkerGroup
    listKind: WorkerGroupList
    plural: workergroups
    singular: workergroup
    shortNames:
    - wg
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Pods
      type: integer
      jsonPath: .status.readyReplicas
      priority: 0
    - name: Desired
      type: integer
      jsonPath: .status.desiredReplicas
      priority: 0
    - name: Due
      type: integer
      jsonPath: .status.backlog.due
      priority: 0
    - name: Running
      type: integer
      jsonPath: .status.backlog.running
      priority: 0
    - name: Oldest
      type: string
      jsonPath: .status.backlog.oldestWait
      priority: 0
    - name: Hints
      type: string
      jsonPath: .status.backlog.hints
      priority: 0
    - name: Updated
      type: date
      jsonPath: .status.backlogReadAt
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A group of pods that run jobs from the queues of a Pumphouse store.
        required:
        - spec
        properties:
          spec:
            type: object
            required:
            - handler
            - store
            - template
            x-kubernetes-validations:
            - rule: '!has(self.api) || !has(self.handler.http) || self.api.port != self.handler.http.port'
              message: api.port must differ from handler.http.port
            - rule: has(self.handler.http) || has(self.queues) && size(self.queues) > 0 || !has(self.autoscaling)
                && !self.store.observe
              message: 'list the queues: autoscaling and store.observe cannot ask a Python app for them'
            - rule: '!has(self.store.url) || self.replicas <= 1 && !has(self.autoscaling) && !self.store.observe'
              message: 'SQLite runs as one pod that only it can read: use replicas 0 or 1, without autoscaling
                or store.observe'
            properties:
              handler:
                description: 'How jobs are run: either http or python.'
                type: object
                x-kubernetes-validations:
                - rule: has(self.http) != has(self.python)
                  message: set exactly one of http and python
                properties:
                  http:
                    description: A sidecar posts each job to the application as a CloudEvent.
                    type: object
                    required:
                    - port
                    properties:
                      port:
                        description: The port on which the application listens.
                        type: integer
                        minimum: 1
                        maximum: 65535
                      path:
                        description: The path to which jobs are posted.
                        type: string
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(/[^\s#]*)$')
                          message: must be a path that begins with a slash, such as /jobs
                        default: /
                  python:
                    description: The first container runs `pumphouse worker` from its own image.
                    type: object
                    required:
                    - app
                    properties:
                      app:
                        description: The pumphouse.App, as MODULE:APP, found from the container's working
                          directory.
                        type: string
                        maxLength: 512
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([^\s:/]+:[^\s:/]+)$')
                          message: must be MODULE:APP, such as tasks:app
                      maxJobsPerChild:
                        description: A process=True handler's child process is replaced after this many
                          jobs.
                        type: integer
                        minimum: 1
                        maximum: 2147483647
                      maxChildMemory:
                        description: A child process that a job leaves larger than this, such as 500Mi,
                          is replaced.
                        type: string
                        maxLength: 16
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([1-9][0-9]{0,5}(\.[0-9]{1,3})?(Mi|Gi|G)B?|[1-9][0-9]{1,5}MB?|[1-9][0-9]{7,14})$')
                          message: must be a size, such as 500Mi or 2Gi
              store:
                description: The database that holds the jobs.
                type: object
                x-kubernetes-validations:
                - rule: has(self.urlFrom) != has(self.url)
                  message: set exactly one of urlFrom and url
                properties:
                  urlFrom:
                    description: The Secret that holds the store's URL. Running pods pick up a changed
                      value.
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        description: A Secret in the group's namespace.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: must be lower-case letters, digits, dots and dashes
                      key:
                        description: The key that holds the URL.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: must be a Secret's key, such as uri
                        default: uri
                  url:
                    description: 'In place of urlFrom: an SQLite file on a volume. The group runs one
                      pod at most.'
                    type: string
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(sqlite:///.+)$')
                      message: must be an SQLite URL such as sqlite:////data/jobs.db; a server's URL belongs
                        in a Secret, named by urlFrom
                  operatorUrlFrom:
                    description: The Secret with another URL of the same database, for an operator that
                      cannot use the pods' own, as behind a proxy container. host and listenHost do not
                      apply to it.
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        description: A Secret in the group's namespace.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: must be lower-case letters, digits, dots and dashes
                      key:
                        description: The key that holds the URL.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: must be a Secret's key, such as uri
                        default: uri
                  host:
                    description: Replaces the URL's host, for instance with a connection pooler.
                    type: string
                    maxLength: 260
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?)$')
                      message: must be a host or host:port, such as db-pooler-rw:5432
                  listenHost:
                    description: The host for the connection that receives hints, which a pooler would
                      drop.
                    type: string
                    maxLength: 260
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?)$')
                      message: must be a host or host:port, such as db-pooler-rw:5432
                  caFrom:
                    description: The Secret with the CA that signed the server's certificate.
                    type: object
                    required:
                    - name
                    properties:
                      name:
                        description: A Secret in the group's namespace.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: must be lower-case letters, digits, dots and dashes
                      key:
                        description: The key that holds the PEM certificates.
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: must be a Secret's key, such as uri
                        default: ca.crt
                  schema:
                    description: 'Keeps installations apart in one database. Unless set: the URL''s, or
                      "pumphouse".'
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z_][a-z0-9_]*)$')
                      message: must be lower-case letters, digits and underscores
                  migrate:
                    description: Whether pumps apply pending migrations.
                    type: boolean
                    default: true
                  observe:
                    description: Lets the operator read the store to show the backlog. Autoscaling implies
                      it.
                    type: boolean
                    default: false
              queues:
                description: 'The queues served. Unless set: those of a Python app''s handlers, or "default".'
                type: array
                maxItems: 256
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                items:
                  type: object
                  required:
                  - name
                  x-kubernetes-validations:
                  - rule: '!has(self.burst) || has(self.rate)'
                    message: burst needs a rate
                  properties:
                    name:
                      description: The queue's name.
                      type: string
                      minLength: 1
                      maxLength: 128
                    weight:
                      description: Its share of the slots when several queues have work.
                      type: integer
                      minimum: 1
                      maximum: 1000000
                      default: 1
                    maxRunning:
                      description: The most jobs of this queue that run at once, over all pumps.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    maxRunningPerKey:
                      description: The most jobs with the same concurrency key that run at once.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    rate:
                      description: 'The most jobs started in a period, over all pumps: 100/s, 5000/h or
                        10/30s.'
                      type: string
                      maxLength: 48
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9.]+ ?/ ?[0-9.]*[a-z]+)$')
                        message: must be a rate, such as 100/s or 5000/h
                    burst:
                      description: How many jobs may start together within the rate. One unless set.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    ratePerKey:
                      description: The most jobs with the same concurrency key started in a period.
                      type: string
                      maxLength: 48
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9.]+ ?/ ?[0-9.]*[a-z]+)$')
                        message: must be a rate, such as 100/s or 5000/h
                    orderingOnFailure:
                      description: Whether a failed job holds up the rest of its ordering key. Block unless
                        set.
                      type: string
                      enum:
                      - Block
                      - Continue
                    retain:
                      description: How long succeeded and cancelled jobs are kept. 1d unless set.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                        message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                    retainFailed:
                      description: How long failed jobs are kept. Until dealt with, unless set.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                        message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
              dispatch:
                description: Whether queues share the slots by weight or are served in the order listed.
                type: string
                enum:
                - Strict
                - Weighted
                default: Weighted
              pollInterval:
                description: The longest that a job waits when no hint arrives.
                x-kubernetes-int-or-string: true
                maxLength: 32
                x-kubernetes-validations:
                - rule: type(self) == string && self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                  message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                - rule: '!(type(self) == string && self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$''))
                    || self.contains(''d'') || duration(self) >= duration(''1ms'')'
                  message: must be at least 1ms
                default: 1s
              concurrency:
                description: Jobs that a pod runs at once.
                type: integer
                minimum: 1
                maximum: 10000
                default: 20
              lease:
                description: How soon the jobs of a pod that has died are run again.
                x-kubernetes-int-or-string: true
                maxLength: 32
                x-kubernetes-validations:
                - rule: type(self) == string && self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                  message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                - rule: '!(type(self) == string && self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$''))
                    || self.contains(''d'') || duration(self) >= duration(''1s'')'
                  message: must be at least 1s
                default: 30s
              drainTimeout:
                description: How long a stopping pod lets jobs finish before it hands them back.
                x-kubernetes-int-or-string: true
                maxLength: 32
                x-kubernetes-validations:
                - rule: type(self) == string && self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                  message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                default: 10m
              schedules:
                description: Jobs enqueued by the clock. One that is removed here is removed from the
                  store.
                type: array
                maxItems: 256
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                items:
                  type: object
                  required:
                  - name
                  - kind
                  x-kubernetes-validations:
                  - rule: has(self.cron) != has(self.every)
                    message: set exactly one of cron and every
                  properties:
                    name:
                      description: Unique in the store.
                      type: string
                      minLength: 1
                      maxLength: 128
                    kind:
                      description: The kind of job to enqueue.
                      type: string
                      minLength: 1
                      maxLength: 128
                    cron:
                      description: Five fields, or six with seconds first.
                      type: string
                      minLength: 1
                      maxLength: 255
                    every:
                      description: An interval, in place of cron.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                        message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                      - rule: '!(self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$'')) ||
                          self.contains(''d'') || duration(self) >= duration(''1s'')'
                        message: must be at least 1s
                    timezone:
                      description: An IANA time zone, such as Europe/Berlin.
                      type: string
                      minLength: 1
                      maxLength: 128
                      default: UTC
                    args:
                      description: 'The job''s args: any JSON.'
                      x-kubernetes-preserve-unknown-fields: true
                    queue:
                      description: 'Unless set: the first of spec.queues, else that of its Python handler
                        or "default".'
                      type: string
                      minLength: 1
                      maxLength: 128
                    priority:
                      description: Higher runs first.
                      type: integer
                      minimum: -32768
                      maximum: 32767
                      default: 0
                    maxAttempts:
                      description: Attempts before the job fails.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    timeout:
                      description: The longest that an attempt runs.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                        message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                      - rule: '!(self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$'')) ||
                          self.contains(''d'') || duration(self) >= duration(''1ms'')'
                        message: must be at least 1ms
                    expires:
                      description: A job that has not started within this is cancelled.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                        message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                      - rule: '!(self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$'')) ||
                          self.contains(''d'') || duration(self) >= duration(''1ms'')'
                        message: must be at least 1ms
                    onFailure:
                      description: The kind of job to enqueue when one ends without success.
                      type: string
                      minLength: 1
                      maxLength: 128
                    tags:
                      description: Labels to find the jobs by.
                      type: object
                      maxProperties: 10
                      additionalProperties:
                        type: string
                        minLength: 1
                        maxLength: 255
                    catchUp:
                      description: How many of the ticks missed in an outage are run.
                      type: string
                      enum:
                      - All
                      - None
                      - One
                      default: One
                    overlap:
                      description: Whether a tick fires while the last one's job is live.
                      type: string
                      enum:
                      - Allow
                      - Skip
                      default: Allow
              api:
                description: Serves the enqueue API to the pod's other containers.
                type: object
                required:
                - port
                properties:
                  port:
                    description: The port, which listens on loopback only.
                    type: integer
                    minimum: 1
                    maximum: 65535
              replicas:
                description: The number of pods, unless autoscaling is set.
                type: integer
                minimum: 0
                maximum: 10000
                default: 1
              autoscaling:
                description: Lets the operator set the number of pods from the backlog.
                type: object
                required:
                - maxReplicas
                x-kubernetes-validations:
                - rule: self.minReplicas <= self.maxReplicas
                  message: minReplicas must not exceed maxReplicas
                properties:
                  maxReplicas:
                    description: The most pods.
                    type: integer
                    minimum: 1
                    maximum: 10000
                  minReplicas:
                    description: The fewest pods. At 0, work wakes the group.
                    type: integer
                    minimum: 0
                    maximum: 10000
                    default: 0
                  targetWait:
                    description: Pods are added so that a backlog starts within this time.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: type(self) == string && self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                      message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                    - rule: '!(type(self) == string && self.matches(r''^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$''))
                        || self.contains(''d'') || duration(self) >= duration(''1ms'')'
                      message: must be at least 1ms
                    default: 10s
                  scaleDownDelay:
                    description: How long a pod must have been surplus before it is removed.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: type(self) == string && self.matches(r'^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                      message: must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d
                    default: 5m
              suspend:
                description: Drains the group to no pods, whatever replicas and autoscaling say.
                type: boolean
                default: false
              trial:
                description: Whether a new revision must prove itself on jobs. Turn it off to push one
                  through.
                type: boolean
                default: true
              disruptionBudget:
                description: Whether several pods get a PodDisruptionBudget. Turn it off to bring your
                  own.
                type: boolean
                default: true
              telemetry:
                description: OpenTelemetry export.
                type: object
                properties:
                  otlpEndpoint:
                    description: Where pumps send spans and metrics. The chart can set a default.
                    type: string
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(https?://[^\s]+)$')
                      message: must be an OTLP/HTTP address, such as http://collector:4318
              template:
                description: An ordinary pod template. With an http handler, a container named pumphouse
                  is merged into the sidecar, to set its image, resources or environment.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            description: The workers that you want.
          status:
            type: object
            properties:
              observedGeneration:
                description: The generation last acted on.
                type: integer
              replicas:
                description: Pods that exist.
                type: integer
              readyReplicas:
                description: Pods that can run jobs.
                type: integer
              desiredReplicas:
                description: Pods that the Deployment asks for.
                type: integer
              selector:
                description: The label selector of the group's pods.
                type: string
              backlog:
                description: With autoscaling or store.observe. It is absent while the store cannot be
                  read.
                type: object
                required:
                - due
                - running
                - oldestWait
                - hints
                properties:
                  due:
                    description: Jobs that could start now. The count stops at a cap.
                    type: integer
                  running:
                    description: Jobs that are running.
                    type: integer
                  oldestWait:
                    description: How long the oldest due job has waited.
                    type: string
                  hints:
                    description: Flowing, Silent, Down, Off, Listening (no pump is up) or Polling (the
                      store has none).
                    type: string
              backlogReadAt:
                description: When the backlog was read. A running operator renews this within three minutes.
                format: date-time
                type: string
              applied:
                description: Lets a restarted operator tell that it has nothing to write.
                type: string
              podFields:
                description: Lets a restarted operator tell an edit of the pods from a change of scale.
                type: string
              untriedTemplate:
                description: Set while an autoscaled group keeps a pod to try a new revision.
                type: string
              conditions:
                description: Standard conditions.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled, StoreReadable, SchemaCurrent, PodsCurrent
                        or DeclarationsAgree.
                      type: string
                    status:
                      description: Whether the condition holds.
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                    reason:
                      description: The cause, in a word.
                      type: string
                    message:
                      description: The cause and, where there is one, the fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
            description: What the operator last saw.
            default:
              observedGeneration: 0
              conditions:
              - type: Ready
                status: Unknown
                reason: WaitingForOperator
                message: No operator has seen this group yet. If that lasts, check that one is running,
                  and add the group's namespace to the chart's namespaces value if that is set.
                observedGeneration: 0
                lastTransitionTime: '1970-01-01T00:00:00Z'
