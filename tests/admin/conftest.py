import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn

import kpipe
from kpipe_admin import Fleet, Target
from tests.bed.waiting import wait_until

SECRET = "a secret for the tests alone"
TOKEN = "a-token-for-the-tests-alone"


class Site:
    """A topic, a group and an admin topic of its own, and whatever the test starts on them."""

    def __init__(self, kafka, stack):
        self.kafka, self.stack = kafka, stack
        self.topic, self.admin_topic = kafka.topic(2), kafka.topic()
        self.config = kafka.config(**{"heartbeat.interval.ms": 100})
        self.group = self.config["group.id"]
        self.target = Target(group=self.group)
        self.seen, self.started = [], 0
        self.fleet = self.connect()

    def connect(self, secret=SECRET):
        return self.stack.enter_context(Fleet(self.config, topic=self.admin_topic, secret=secret))

    def stream(self, topics=None, config=None):
        return (
            kpipe.json(topics or self.topic, config or self.config)
            .with_commit_interval(0.05)
            .with_drain_timeout(shutdown=2, revoke=2)
            .with_admin(topic=self.admin_topic, secret=SECRET, interval=0.2)
        )

    def start(self, stream=None, sink=None, instances=1):
        """Returns once each of the instances has reported a partition that it reads."""
        stream = stream or self.stream()
        self.started += instances
        handles = [
            self.stack.enter_context(stream.to_custom(sink or self.seen.append).start())
            for _ in range(instances)
        ]
        wait_until(lambda: all(handle.health().partitions for handle in handles))
        wait_until(lambda: self.reading() == self.started)
        return handles

    def instances(self):
        return [instance for consumer in self.fleet.consumers() for instance in consumer.instances]

    def reading(self):
        return sum(any(p.lag is not None for p in i.partitions) for i in self.instances())

    def findings(self):
        return "\n".join(text for consumer in self.fleet.consumers() for text in consumer.findings)

    def produce(self, numbers, **options):
        self.kafka.produce(self.topic, numbers, partition=lambda n: n % 2, key=str, **options)

    def committed(self):
        return self.kafka.committed(self.group, self.topic)

    def serve(self, app):
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def site(kafka):
    with ExitStack() as stack:
        yield Site(kafka, stack)
