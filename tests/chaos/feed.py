"""Produces the numbers slowly enough to last until the final fault."""

import threading

from confluent_kafka import Producer

from tests.chaos.numbers import KEYS, PARTITIONS

_TICK_SECONDS = 0.05


class Feed:
    """Spreads what is left over `seconds_left`, which its owner keeps up to date."""

    def __init__(self, bootstrap_servers, topic, total, seconds_left, key_of=lambda n: n % KEYS):
        self.seconds_left = seconds_left
        self.sent = 0
        self._topic, self._total, self._key_of = topic, total, key_of
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap_servers,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        while not self._stopped.wait(_TICK_SECONDS):
            self._send(round((self._total - self.sent) * _TICK_SECONDS / self.seconds_left))

    def _send(self, count):
        for number in range(self.sent, self.sent + count):
            value, key = b'{"number":%d}' % number, b"%d" % self._key_of(number)
            self._producer.produce(self._topic, value, key, number % PARTITIONS)
        self.sent += count
        self._producer.poll(0)

    def finish(self):
        self.close()
        self._send(self._total - self.sent)
        self._producer.flush(60)

    def close(self):
        self._stopped.set()
        self._thread.join()
