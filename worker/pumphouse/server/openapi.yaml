openapi: 3.1.0
info:
  title: Pumphouse enqueue API
  version: "1"
  description: >-
    Enqueue, read and cancel jobs with no library and no database password. It is served on loopback
    only, and refuses requests from browsers.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:9798
paths:
  /jobs:
    post:
      operationId: enqueue
      summary: Enqueue a job, or a list of jobs, all or none
      description: The jobs are durable once the answer is 200. The body may be up to 8 MiB.
      parameters:
        - name: traceparent
          in: header
          description: W3C Trace Context, which the job carries on. A malformed one is ignored.
          schema: {type: string}
        - name: tracestate
          in: header
          description: Goes with a valid traceparent, cut to 512 characters. A malformed one is ignored.
          schema: {type: string}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/NewJob"
                - {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/NewJob"}}
            example: {kind: email.send, args: {to: a@example.com}, queue: mail}
      responses:
        "200":
          description: The id of each job, in order. A repeated key gives the earlier job's id.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Enqueued"
                  - {type: array, items: {$ref: "#/components/schemas/Enqueued"}}
        "400": {$ref: "#/components/responses/Error", description: The body is not valid.}
        "403": {$ref: "#/components/responses/Browser"}
        "409": {$ref: "#/components/responses/Error", description: A job in depends_on does not exist.}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}
    get:
      operationId: get
      summary: Read a job
      parameters:
        - name: Prefer
          in: header
          description: With wait=30, the answer is held until the job ends or 30 seconds (at most 60) pass.
          schema: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: cancel
      summary: Cancel a job
      description: >-
        The job stays readable. A running job shows cancel_requested until its worker has stopped
        it, and one that has succeeded is left as it is.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
components:
  responses:
    Job:
      description: The job as it now stands.
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    Error:
      description: The request was refused.
      content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Browser:
      description: The request has an Origin or Sec-Fetch-Site header, or a Host other than loopback.
      content: *error
    NotFound:
      description: No retained job has that id.
      content: *error
    Refused:
      description: The database refused the operation, for instance for lack of a privilege.
      content: *error
    Unavailable:
      description: >-
        The store cannot be reached, or is not migrated. A job may have been stored all the same, so
        repeat an enqueue with an idempotency_key.
      content: *error
  schemas:
    Id: {type: integer, format: int64, minimum: 1, maximum: 9223372036854775807}
    Name:
      description: Without control characters, and not ending with a space.
      type: string
      minLength: 1
      maxLength: 128
      pattern: &text '^[^\x00-\x1f\x7f]*[^\x00-\x20\x7f]$'
    Key: {type: [string, "null"], minLength: 1, maxLength: 255, pattern: *text}
    Duration:
      description: Seconds, or a text such as 500ms, 90s, 5m, 2h or 7d.
      anyOf:
        - {type: number, minimum: 0.001, maximum: 3153600000}
        - {type: string, pattern: "^[1-9][0-9]{0,3}(ms|s|m|h|d)$"}
        - {type: "null"}
    NewJob:
      description: An option that is null counts as left out.
      type: object
      required: [kind]
      additionalProperties: false
      properties:
        kind: {$ref: "#/components/schemas/Name"}
        args: {description: "Any JSON, up to 4 MiB and 100 levels deep.", default: {}}
        queue:
          anyOf: [{$ref: "#/components/schemas/Name"}, {type: "null"}]
          default: default
        priority:
          description: Higher runs first within a queue.
          type: [integer, "null"]
          minimum: -2147483647
          maximum: 2147483647
          default: 0
        delay:
          anyOf: [{$ref: "#/components/schemas/Duration"}, {type: number, minimum: 0, maximum: 1}]
        run_at:
          description: In place of delay. Before the year 9999.
          type: [string, "null"]
          format: date-time
        max_attempts: {type: [integer, "null"], minimum: 1, maximum: 2147483647, default: 10}
        timeout: {$ref: "#/components/schemas/Duration", description: The longest that an attempt runs.}
        retry_delay: {$ref: "#/components/schemas/Duration", description: The wait before the first retry.}
        idempotency_key:
          $ref: "#/components/schemas/Key"
          description: The same kind and key give the first job's id, for seven days after it ends.
        coalesce_key:
          $ref: "#/components/schemas/Key"
          description: Merges with a job of the same kind and key that has never started.
        ordering_key:
          $ref: "#/components/schemas/Key"
          description: Jobs of a queue that share it run one at a time, in order.
        concurrency_key:
          $ref: "#/components/schemas/Key"
          description: The queue's max_running_per_key caps the jobs that share it.
        depends_on:
          description: Jobs that must succeed first.
          type: [array, "null"]
          maxItems: 10000
          items: {$ref: "#/components/schemas/Id"}
        after_any_outcome:
          description: Run once the jobs in depends_on have ended, however they did.
          type: [boolean, "null"]
          default: false
        on_parent_failure:
          description: Whether it stays blocked when a job in depends_on fails. Not with after_any_outcome.
          enum: [block, cancel, null]
        on_duplicate:
          description: >-
            With replace, which needs a coalesce_key, the waiting job takes the new args, run time,
            expiry and tags.
          enum: [keep, replace, null]
          default: keep
        on_failure:
          description: The kind of job to enqueue if this one ends without success.
          anyOf: [{$ref: "#/components/schemas/Name"}, {type: "null"}]
        expires:
          description: It is cancelled unless it starts within this duration, or by this time.
          anyOf: [{$ref: "#/components/schemas/Duration"}, {type: string, format: date-time}]
        tags:
          description: Labels to find it by. A name has no "=".
          type: [object, "null"]
          maxProperties: 10
          propertyNames: {maxLength: 128, pattern: '^[^=\x00-\x1f\x7f]*[^=\x00-\x20\x7f]$'}
          additionalProperties: {type: string, minLength: 1, maxLength: 255, pattern: *text}
      not:
        anyOf:
          - required: [delay, run_at]
            properties:
              delay: {not: {enum: [0, null]}}
              run_at: {type: string}
          - required: [after_any_outcome, on_parent_failure]
            properties:
              after_any_outcome: {const: true}
              on_parent_failure: {type: string}
          - required: [on_duplicate]
            properties:
              on_duplicate: {const: replace}
              coalesce_key: {type: "null"}
    Enqueued:
      type: object
      required: [id]
      properties: {id: {$ref: "#/components/schemas/Id"}}
    Job:
      type: object
      required: [id, kind, queue, state, attempt, args, result, error]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        kind: {type: string}
        queue: {type: string}
        state: {enum: [blocked, pending, running, succeeded, failed, cancelled]}
        attempt: {type: integer, description: How many attempts have started.}
        args: {}
        result: {}
        result_lost: {type: boolean, description: It succeeded but has no result. The error says why.}
        error: {type: [string, "null"]}
        progress: {}
        priority: {type: integer}
        max_attempts: {type: [integer, "null"]}
        timeout: {type: [number, "null"], description: In seconds.}
        created_at: {type: string, format: date-time}
        run_at: {type: string, format: date-time}
        claimed_at: {type: [string, "null"], format: date-time}
        started_at: {type: [string, "null"], format: date-time}
        finished_at: {type: [string, "null"], format: date-time}
        worker: {type: [string, "null"]}
        wake_source: {enum: [hint, timer, due, refill, null]}
        wait_cause: {type: [string, "null"], description: Why it waited once it was due.}
        idempotency_key: {type: [string, "null"]}
        coalesce_key: {type: [string, "null"]}
        ordering_key: {type: [string, "null"]}
        concurrency_key: {type: [string, "null"]}
        traceparent: {type: [string, "null"]}
        tracestate: {type: [string, "null"]}
        cancel_requested: {type: boolean}
        unserved: {type: boolean, description: The last worker to claim it did not know its kind.}
        tags: {type: object, additionalProperties: {type: string}}
        on_failure: {type: [string, "null"]}
        hook_id: {type: [integer, "null"], description: The job that on_failure enqueued.}
        on_parent_failure: {enum: [block, cancel, null]}
        expires_at: {type: [string, "null"], format: date-time}
        scheduled_for: {type: [string, "null"], format: date-time, description: A schedule's tick.}
    Error:
      type: object
      required: [error]
      properties: {error: {type: string, description: The cause and the fix.}}
