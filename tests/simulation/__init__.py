"""A deterministic simulation of the engine. `python -m tests.simulation --help` says how to run it.

The scheduler, flow control, breaker, worker loop, pacer, chain and memory store are the production
code, on a simulated clock. Kafka, the threads and the user's functions are models. One seed picks
a pipeline, a log and the faults; the run checks safety throughout, heals, and demands progress.
"""
