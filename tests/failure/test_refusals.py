"""What building refuses. None of it needs a broker."""

import re
from datetime import timedelta

import pytest

import kpipe

CONFIG = {"bootstrap.servers": "127.0.0.1:1", "group.id": "billing"}


async def wait_for(attempt):
    return attempt


REFUSED = {
    "retries is a whole number": lambda s: s.with_retry(-1),
    "not 1.5": lambda s: s.with_retry(1.5),
    "backoff must be 0 or more": lambda s: s.with_retry(1, backoff=-1),
    "above its max_backoff": lambda s: s.with_retry(1, backoff=timedelta(minutes=1)),
    "not 'fibonacci'": lambda s: s.with_retry(1, strategy="fibonacci"),
    "or a plain function": lambda s: s.with_retry(1, strategy=wait_for),
    "on takes exception classes": lambda s: s.with_retry(1, on=[OSError()]),
    "treat_as_unavailable takes exception classes": lambda s: s.treat_as_unavailable("OSError"),
    "timeout must be more than 0": lambda s: s.with_timeout(0),
    "rate limit is a number above 0": lambda s: s.with_rate_limit(0),
    "burst is a whole number": lambda s: s.with_rate_limit(1, burst=0),
    "not a topic's name": lambda s: s.with_dead_letter_topic("dead letters"),
    "acks must stay all": lambda s: s.with_dead_letter_topic("d", config={"acks": 0}).to_console(),
    "with_error_handler": lambda s: s.with_error_handler("log"),
    "such as 0.5, not 50": lambda s: s.with_circuit_breaker(50, 100, 30),
    "window is a whole number": lambda s: s.with_circuit_breaker(0.5, 0, 30),
    "threshold, window and open_for": lambda s: s.with_circuit_breaker(0.5),
    "size is a whole number": lambda s: s.to_batch(print, size=0),
    "max_age must be 0 or more": lambda s: s.to_batch(print, max_age=-1),
    "Use to_custom, not to_batch": lambda s: s.to_batch("kafka", topic="out"),
    "at least one sink": lambda s: s.to_multi(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_option_that_cannot_work_is_refused_with_its_reason(message):
    with pytest.raises(kpipe.ConfigError, match=re.escape(message)):
        REFUSED[message](kpipe.json("orders", CONFIG))


@pytest.mark.parametrize(
    "end",
    [
        lambda s: s.to_custom(print),
        lambda s: s.to_batch(print, record=True),
        lambda s: s.to_kafka("out", record=True),
        lambda s: s.to_console(),
    ],
    ids=["values", "batch", "kafka", "console"],
)
def test_manual_completion_is_refused_where_nothing_could_complete(end):
    with pytest.raises(kpipe.ConfigError, match="record=True"):
        end(kpipe.json("orders", CONFIG).with_manual_completion())


@pytest.mark.parametrize("source", [re.compile(r"orders.*"), ["orders", "orders.out"]], ids=str)
@pytest.mark.parametrize(
    "end",
    [
        lambda s, **to: s.with_dead_letter_topic("orders.out", **to).to_console(),
        lambda s, **to: s.to_kafka("orders.out", **to),
        lambda s, **to: s.to_multi(print, kpipe.sink("kafka", topic="orders.out", **to)),
    ],
    ids=["dead letters", "output", "one of several outputs"],
)
def test_a_source_may_cover_its_own_output_only_on_another_cluster(source, end):
    stream = kpipe.json(source, CONFIG)
    with pytest.raises(kpipe.ConfigError, match=r"orders\.out"):
        end(stream)
    assert isinstance(end(stream, config={"bootstrap.servers": "127.0.0.1:2"}), kpipe.Pipeline)
