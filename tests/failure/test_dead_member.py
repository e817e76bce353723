import subprocess
import sys

from tests.bed.waiting import wait_until
from tests.failure.sinks import Sink


def test_a_partition_flows_while_a_rebalance_waits_for_a_dead_member(scene):
    scene.config["session.timeout.ms"] = 45_000
    sink, stream = Sink(), scene.stream([], partitions=2)
    survivor = scene.start(stream.to_custom(sink))
    wait_until(lambda: len(survivor.health().partitions) == 2)
    program = f"import kpipe; kpipe.json({scene.topic!r}, {scene.config!r}).to_console().run()"
    doomed = subprocess.Popen([sys.executable, "-c", program])

    def group():
        return scene.kafka.admin.describe_consumer_groups([scene.group])[scene.group].result(30)

    try:
        wait_until(lambda: [len(m.assignment.topic_partitions) for m in group().members] == [1, 1])
    finally:
        doomed.kill()
        doomed.wait()
    scene.start(stream.to_custom(Sink()))
    wait_until(lambda: group().state.name == "PREPARING_REBALANCING")
    [kept] = survivor.health().partitions
    for number in range(30):
        scene.produce([number], partition=kept.partition.partition)
        wait_until(lambda: number in sink.written, 15)  # noqa: B023
