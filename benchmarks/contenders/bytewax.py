"""Bytewax: one worker, with recovery off, so it stores no offsets.

The sink decodes each batch itself, so the dataflow has no step. Batches of 1,000 beat 300 and
5,000. Bytewax opens a client per partition, and a small prefetch queue for each is over twice as
fast as librdkafka's 100,000 (2,000 to 10,000 are alike).
"""

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main

from benchmarks.contenders import FAST_FETCH
from benchmarks.contenders.decoding import decoder


class FunctionSink(DynamicSink, StatelessSinkPartition):
    def __init__(self, job, work):
        self.work, self.loads, self.headers = work, decoder(job), job.options.get("headers")

    def build(self, step_id, worker_index, worker_count):
        return self

    def write_batch(self, messages):
        work, loads = self.work, self.loads
        if self.headers:
            for message in messages:
                work(loads(message.value), message.headers)
        else:
            for message in messages:
                work(loads(message.value))


def run(job, work):
    config = FAST_FETCH | {"queued.min.messages": 4000}
    source = KafkaSource([job.servers], job.topics, add_config=config, batch_size=1000)
    flow = Dataflow("bench")
    op.output("sink", op.input("source", flow, source), FunctionSink(job, work))
    cli_main(flow)
