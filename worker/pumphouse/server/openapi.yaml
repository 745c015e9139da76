openapi: 3.1.0
info:
  title: Pumphouse API
  version: "1"
  description: >-
    Enqueue, read and control jobs with no library and no database password. It is served on
    loopback only, and refuses requests from browsers. Numbers in args, results and progress are
    kept as they were written.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:9798
paths:
  /jobs:
    get:
      operationId: list
      summary: List the jobs that match all that is given, newest first
      description: >-
        A short or empty page need not be the last. A page ends early once it has reached 16 MiB, and
        a search that no index answers stops after 50,000 live jobs and as many ended ones.
      parameters:
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: queue, in: query, schema: {$ref: "#/components/schemas/Name"}}
        - {name: kind, in: query, schema: {$ref: "#/components/schemas/Name"}}
        - name: tag
          in: query
          description: Each is name=value, and no two have the same name.
          schema:
            type: array
            maxItems: 10
            items: {type: string, pattern: '^[^=\x00-\x1f\x7f]{1,128}=[^\x00-\x1f\x7f]{1,255}$'}
        - {name: idempotency_key, in: query, schema: &key {$ref: "#/components/schemas/Text"}}
        - {name: coalesce_key, in: query, schema: *key}
        - {name: ordering_key, in: query, schema: *key}
        - {name: concurrency_key, in: query, schema: *key}
        - {name: key, in: query, description: Any of the four keys., schema: *key}
        - {name: worker, in: query, description: It runs the job or ran it last., schema: *key}
        - name: since
          in: query
          description: It was enqueued at or after this.
          schema: &moment {$ref: "#/components/schemas/Moment"}
        - {name: until, in: query, description: It was enqueued before this., schema: *moment}
        - {name: ended_since, in: query, schema: *moment}
        - {name: ended_until, in: query, schema: *moment}
        - name: due
          in: query
          description: It is pending, and is due now or, if false, later.
          schema: {type: boolean}
        - name: retrying
          in: query
          description: An attempt has failed, and the job has not ended.
          schema: {type: boolean}
        - name: text
          in: query
          description: Part of the kind, the args or the error, in any case.
          schema: &part {type: string, minLength: 1, maxLength: 255, pattern: '^[^\x00-\x1f\x7f]+$'}
        - {name: brief_text, in: query, description: Part of the kind or the error's type., schema: *part}
        - name: error_group
          in: query
          description: The key of a group of failures.
          schema: {type: string, pattern: "^[0-9a-f]{14}$"}
        - name: after_id
          in: query
          schema: &bound
            {type: integer, format: int64, minimum: -9223372036854775807, maximum: 9223372036854775807}
        - {name: before_id, in: query, description: The last page's next_before_id., schema: *bound}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - name: payloads
          in: query
          description: With false, args and result are null.
          schema: {type: boolean, default: true}
      responses:
        "200":
          description: A page of the jobs.
          content:
            application/json:
              schema:
                type: object
                required: [jobs, next_before_id, searched_back_to]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
                  next_before_id: {$ref: "#/components/schemas/NextPage"}
                  searched_back_to:
                    description: If the search stopped early, when the last job that it read was enqueued.
                    type: [string, "null"]
                    format: date-time
        "400": {$ref: "#/components/responses/Error", description: A parameter is not valid.}
        "403": {$ref: "#/components/responses/Browser"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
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
        "409": {$ref: "#/components/responses/Error", description: A job in depends_on does not exist or is not earlier in the list.}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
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
  /jobs/{id}/retry:
    parameters:
      - $ref: "#/components/parameters/Id"
    post:
      operationId: retry
      summary: Run a failed or cancelled job again, or a delayed one now
      parameters:
        - name: from_start
          in: query
          description: With true, the job's steps and signals are forgotten. It may then be suspended, too.
          schema: {type: boolean, default: false}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "400": {$ref: "#/components/responses/Error", description: A parameter is not valid.}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Error", description: The job's state rules it out.}
        "415": {$ref: "#/components/responses/Error", description: A Content-Type is given that is not JSON.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/parents:
    parameters:
      - $ref: "#/components/parameters/Id"
    get:
      operationId: parents
      summary: Read the jobs that a job depends on, with their results, by id
      description: A page ends early once it has reached 16 MiB.
      parameters:
        - name: after_id
          in: query
          description: The last page's next_after_id.
          schema: {type: integer, format: int64, minimum: 0, maximum: 9223372036854775807}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 10000}}
      responses:
        "200":
          description: A page of the parents.
          content:
            application/json:
              schema:
                type: object
                required: [jobs, next_after_id]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
                  next_after_id: {$ref: "#/components/schemas/NextPage"}
        "400": {$ref: "#/components/responses/Error", description: A parameter is not valid.}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound", description: The job or one of its parents is not retained.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/progress:
    parameters:
      - $ref: "#/components/parameters/Id"
    put:
      operationId: reportProgress
      summary: Show the progress of a running job in its record
      parameters:
        - $ref: "#/components/parameters/Token"
      requestBody:
        required: true
        content:
          application/json:
            schema: {description: "Any JSON, up to 4 KiB and 100 levels deep."}
            example: {done: 3, of: 10}
      responses:
        "200":
          description: It is stored.
          content:
            application/json:
              schema:
                type: object
                required: [cancel_requested]
                properties:
                  cancel_requested: {type: boolean, description: "The job was cancelled, so stop."}
        "400": {$ref: "#/components/responses/Error", description: The body or the token is not valid.}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/Error", description: The path has no job's id.}
        "409": {$ref: "#/components/responses/Stale"}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/steps/{name}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/StepName"
      - $ref: "#/components/parameters/Token"
    get:
      operationId: readStep
      summary: Read the result of a step, if one is recorded
      responses:
        "200":
          description: Whether the step is recorded, and its result.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StepResult"}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Stale"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
    put:
      operationId: recordStep
      summary: Record the result of a step
      description: The first result under a name stands, so the call is safe to repeat.
      parameters:
        - {name: took, in: query, description: How long the work took., schema: {$ref: "#/components/schemas/DurationText"}}
        - {name: traceparent, in: header, description: The parent of the step's span., schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {description: "Any JSON, up to 4 MiB and 100 levels deep."}
            example: {payment: 17}
      responses:
        "200":
          description: The result that stands, which is durable.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StepResult"}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Stale"}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/sleeps/{name}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/StepName"
      - $ref: "#/components/parameters/Token"
    put:
      operationId: sleep
      summary: Sleep for a time that counts from the first call
      parameters:
        - {name: duration, in: query, required: true, schema: {$ref: "#/components/schemas/DurationText"}}
      responses:
        "200":
          description: The sleep is over.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Stale"}
        "425": {$ref: "#/components/responses/Suspended"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/waits/{name}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/StepName"
      - $ref: "#/components/parameters/Token"
    put:
      operationId: waitForSignal
      summary: Wait for the signal of this name
      parameters:
        - {name: timeout, in: query, description: It counts from the first call., schema: {$ref: "#/components/schemas/DurationText"}}
      responses:
        "200":
          description: The signal has come, or the wait has timed out.
          content:
            application/json:
              schema:
                type: object
                required: [timed_out, value]
                properties:
                  timed_out: {type: boolean}
                  value: {}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Stale"}
        "425": {$ref: "#/components/responses/Suspended"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/children/{name}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/StepName"
      - $ref: "#/components/parameters/Token"
    put:
      operationId: runChildren
      summary: Enqueue jobs once, and wait until all have ended
      parameters:
        - {name: traceparent, in: header, description: The children link to this span., schema: {type: string}}
        - {name: tracestate, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/NewJob"}}
            example: [{kind: page.read, args: {page: 1}}]
      responses:
        "200":
          description: The children, in order, however they ended.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Stale"}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "425": {$ref: "#/components/responses/Suspended"}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /jobs/{id}/signals/{name}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/StepName"
    post:
      operationId: signal
      summary: Send a job a signal, which is kept until it waits for it
      requestBody:
        content:
          application/json:
            schema: {description: "The value: any JSON, up to 4 MiB and 100 levels deep. By default null."}
            example: {by: finance}
      responses:
        "200":
          description: Nothing is accepted after a signal of that name, the timeout of its wait or the end of the job.
          content:
            application/json:
              schema:
                type: object
                required: [accepted]
                properties:
                  accepted: {type: boolean}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Browser"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/Error", description: The body is over 8 MiB.}
        "415": {$ref: "#/components/responses/Error", description: The body is not application/json.}
        "500": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}
    StepName: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Text"}}
    Token:
      name: Pumphouse-Token
      in: header
      required: true
      description: The ce-token header of the job's delivery, unchanged.
      schema: {type: string, pattern: "^[0-9]{1,19}-[0-9]{1,19}$"}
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
    Invalid:
      description: The name, a parameter, the body or the token is not valid, or the job is at a limit.
      content: *error
    Stale:
      description: The token is not that of the job's running attempt, so nothing was written.
      content: *error
    Suspended:
      description: >-
        The wait is not over. Stop, and answer the delivery with 425. The job is suspended whatever
        the answer is, and is delivered again when the wait is over.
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
    NextPage: {type: [integer, "null"], format: int64, description: It is null on the last page.}
    Name:
      description: Without control characters, and not ending with a space.
      type: string
      minLength: 1
      maxLength: 128
      pattern: &text '^[^\x00-\x1f\x7f]*[^\x00-\x20\x7f]$'
    Key: {type: [string, "null"], minLength: 1, maxLength: 255, pattern: *text}
    Text: {type: string, minLength: 1, maxLength: 255, pattern: *text}
    State: {enum: [blocked, pending, running, succeeded, failed, cancelled]}
    Moment:
      description: A time, or a duration such as 2h, which means so long ago.
      anyOf:
        - {type: string, format: date-time}
        - {type: string, pattern: &duration "^[1-9][0-9]{0,3}(ms|s|m|h|d)$"}
    Duration:
      description: Seconds, or a text such as 500ms, 90s, 5m, 2h or 7d.
      anyOf:
        - {type: number, minimum: 0.001, maximum: 3153600000}
        - {type: string, pattern: *duration}
        - {type: "null"}
    DurationText: {description: "Such as 500ms, 90s, 5m, 2h or 7d.", type: string, pattern: "^[0-9]{1,4}(ms|s|m|h|d)$"}
    StepResult:
      type: object
      required: [recorded, result]
      properties: {recorded: {type: boolean}, result: {}}
    # Defaults are given in words, since some generators make a field that has one required.
    NewJob:
      description: An option that is null counts as left out.
      type: object
      required: [kind]
      additionalProperties: false
      properties:
        kind: {$ref: "#/components/schemas/Name"}
        args: {description: "Any JSON, up to 4 MiB and 100 levels deep. By default {}."}
        queue:
          anyOf: [{$ref: "#/components/schemas/Name"}, {type: "null"}]
          description: By default the queue named default.
        priority:
          description: Higher runs first within a queue. By default 0.
          type: [integer, "null"]
          minimum: -2147483647
          maximum: 2147483647
        delay:
          anyOf: [{$ref: "#/components/schemas/Duration"}, {type: number, minimum: 0, maximum: 1}]
        run_at:
          description: In place of delay. Before the year 9999.
          type: [string, "null"]
          format: date-time
        max_attempts:
          description: By default its Python handler's number, or 10.
          type: [integer, "null"]
          minimum: 1
          maximum: 2147483647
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
          items:
            oneOf:
              - $ref: "#/components/schemas/Id"
              - description: An earlier job of the same list, counted from 0.
                type: object
                required: [index]
                additionalProperties: false
                properties: {index: {type: integer, minimum: 0, maximum: 2147483647}}
        after_any_outcome:
          description: Run once the jobs in depends_on have ended, however they did.
          type: [boolean, "null"]
        on_parent_failure:
          description: Whether it stays blocked when a job in depends_on fails. Not with after_any_outcome.
          enum: [block, cancel, null]
        on_duplicate:
          description: >-
            With replace, which needs a coalesce_key, the waiting job takes the new args, run time,
            expiry and tags.
          enum: [keep, replace, null]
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
      required: [
        id, kind, queue, state, attempt, args, result, result_lost, error, progress, priority,
        max_attempts, timeout, created_at, run_at, claimed_at, started_at, finished_at, worker,
        wake_source, wait_cause, idempotency_key, coalesce_key, ordering_key, concurrency_key,
        traceparent, tracestate, cancel_requested, unserved, tags, on_failure, on_parent_failure,
        expires_at, scheduled_for, hook_id,
      ]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        kind: {type: string}
        queue: {type: string}
        state: {$ref: "#/components/schemas/State"}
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
        run_at:
          description: Null while it waits for a signal or for children, with no timeout.
          type: [string, "null"]
          format: date-time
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
