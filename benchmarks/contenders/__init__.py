"""What runs inside a contender's process. Each program's module has `run(job, work)`.

`job` has `servers`, `topics`, `output`, `dsn`, `consumer` (librdkafka settings) and the `options`
of the scenario's entry. `work` is a function from `work.py`, to be called with each decoded record,
or under `to_postgres` with the number of rows that a transaction has committed. If `job.format` is
`avro` or `protobuf`, the records are in the framing of the registry at `job.registry`.
"""

# librdkafka's default stops fetching for a second whenever its queue is full.
FAST_FETCH = {"fetch.queue.backoff.ms": 5}
