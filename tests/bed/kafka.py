"""Apache Kafka on loopback. `python -m tests.bed.kafka` runs one node in the foreground."""

import os
import signal
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tests.bed.jars import KafkaUnavailable, find_java, kafka_jars
from tests.bed.server import Server, free_ports

START_TIMEOUT_SECONDS = 90

QUICK_START_FLAGS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
)

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    # Groups form and rebalance at once.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.min.session.timeout.ms": 3000,
    "group.consumer.session.timeout.ms": 6000,
    # Compaction, retention and deletion show within a second, on topics that ask for them.
    "log.retention.ms": -1,  # or records with old timestamps would vanish under a test
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 200,
    "log.segment.delete.delay.ms": 500,
    # Thousands of small partitions fit in a small heap and on a small disk.
    "log.cleaner.dedupe.buffer.size": 4 * 1024 * 1024,
    "log.index.size.max.bytes": 512 * 1024,
    # After a kill, the new process may register only once the old one's session has expired.
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 3000,
}

REPLICATED = {
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "min.insync.replicas": 2,
}


class KafkaBroker(Server):
    """Owns one broker process and its data. Neither outlives the process that started them.

    Extra server properties are spelt with dots (`**{"num.partitions": 3}`) or underscores.
    `jvm_flags=()` trades the quick start for the JVM's full optimiser.
    `ports` are the broker's and the controller's, by default two free ones.
    """

    name = "Kafka"

    def __init__(
        self, heap="512m", *, jvm_flags=QUICK_START_FLAGS, ports=None, **extra_server_properties
    ):
        port, controller_port = ports or free_ports(2)
        self.bootstrap_servers = f"127.0.0.1:{port}"
        controller = f"127.0.0.1:{controller_port}"
        self._flags = [f"-Xmx{heap}", *jvm_flags]
        self._properties = {
            **PROPERTIES,
            "listeners": f"PLAINTEXT://{self.bootstrap_servers},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            **{name.replace("_", "."): value for name, value in extra_server_properties.items()},
        }

    def java(self, main_class, *args):
        """Return the command line that runs a class from Kafka's jars."""
        return [find_java(), *self._flags, "-cp", f"{kafka_jars()}/*", main_class, *map(str, args)]

    def start(self):
        """Return once groups can be joined. A second start keeps the ports and the data."""
        if self._watchdog is None:
            self._format()
        if not self._running():
            self._process = self._spawn("kafka.Kafka", self._config)
        self._await_coordinator()  # one that has been frozen is fenced for a moment
        return self

    def stop(self):
        """Shut down cleanly, keeping the data."""
        if self._running():
            self.thaw()
            self._process.terminate()
            self._process.wait(START_TIMEOUT_SECONDS)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Go silent: connections stay open and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def wait(self):
        """Block until the broker exits, and return its status."""
        return self._process.wait()

    def _format(self):
        if os.name != "posix":
            raise KafkaUnavailable("The test broker needs Linux or macOS: on Windows, install WSL")
        folder = self._make_folder()
        self._config = folder / "server.properties"
        properties = {"log.dirs": folder / "data", **self._properties}
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        voters = self._properties["controller.quorum.voters"]  # the same on each node of a cluster
        cluster_id = uuid.uuid5(uuid.NAMESPACE_URL, voters).hex[:21] + "A"  # 16 bytes in base64
        tool = "kafka.tools.StorageTool"
        if self._spawn(tool, "format", "-t", cluster_id, "-c", self._config).wait():
            raise self._failure("could not format its storage")

    def _spawn(self, main_class, *args):
        return self._launch(self.java(main_class, *args))

    def _await_coordinator(self):
        """Ask for a group's offsets: the first such request creates or loads the offsets topic."""
        deadline, patience = time.monotonic() + START_TIMEOUT_SECONDS, 0.3
        while self._running() and time.monotonic() < deadline:
            consumer = Consumer(
                {
                    "bootstrap.servers": self.bootstrap_servers,
                    "group.id": "warm-up",
                    "log_level": 0,
                    "reconnect.backoff.ms": 10,
                    "reconnect.backoff.max.ms": 200,
                }
            )
            try:
                with suppress(KafkaException):
                    consumer.committed([TopicPartition("warm-up", 0)], timeout=patience)
                    return
                patience = min(1.2 * patience, 5)  # on a busy machine, connecting takes long
            finally:
                consumer.close()
        raise self._failure("did not start")


@contextmanager
def three_brokers(**extra_server_properties):
    """A started cluster, by node id. Each node is a controller too, so any one may be down."""
    free = free_ports(6)
    ports = {node: (free.pop(), free.pop()) for node in (1, 2, 3)}
    voters = ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items())
    shared = {**REPLICATED, "controller.quorum.voters": voters, **extra_server_properties}
    brokers = {node: KafkaBroker(ports=ports[node], node_id=node, **shared) for node in ports}
    with ExitStack() as stack:
        for broker in brokers.values():
            stack.callback(broker.close)
        with ThreadPoolExecutor() as pool:  # none is ready until all have joined
            list(pool.map(KafkaBroker.start, brokers.values()))
        yield brokers


def main():
    try:
        with suppress(KeyboardInterrupt), KafkaBroker() as broker:
            print(f"bootstrap.servers={broker.bootstrap_servers}", flush=True)
            sys.exit(f"Kafka exited with status {broker.wait()}")
    except KafkaUnavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
