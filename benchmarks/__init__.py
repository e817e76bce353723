"""kpipe beside its peers on Apache Kafka. Run `python -m benchmarks --help`.

To add a scenario, add an entry to `scenarios.py`, or for one row of the matrix to
`surface/cells.py`. To add a peer, list its packages in `environments.py` and give it a module with
`run(job, work)` in `contenders/`.
"""
