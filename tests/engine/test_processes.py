"""Whole programs: how they live, take signals and die."""

import random
import signal
import socket
import time

import pytest

from tests.bed.waiting import wait_until

RANDOMLY_SLOW = {
    "threads": """
        def sink(record):
            time.sleep(random.random() ** 4 * 0.1)
            say(record.partition, record.offset)
    """,
    "loop": """
        async def sink(record):
            await asyncio.sleep(random.random() ** 4 * 0.1)
            say(record.partition, record.offset)
    """,
}
RUN_TO_THE_END = """
        stream.with_concurrency(40).to_custom(sink, record=True).run(until_caught_up=True)
"""
SLOW_SINK = """
        def sink(n):
            say("running")
            time.sleep(float(os.environ["SECONDS"]))

        pipeline = stream.with_commit_interval(60).on_stopped(say).to_custom(sink)
"""
RUN = SLOW_SINK + "        say(pipeline.run().messages_processed)"
START_WITH_HOOK = SLOW_SINK + "        pipeline.start(shutdown_hook=True)\n        say('started')"


def test_killed_process_never_committed_an_unfinished_record_and_loses_none(
    source, driver, program
):
    topic = source(3).fill(range(3000), key=lambda n: str(n % 300), partition=lambda n: n % 3)
    moments, written = random.Random(driver), set()

    def launch():
        # A static member takes its partitions back without waiting for the dead one's session.
        code = RANDOMLY_SLOW[driver] + RUN_TO_THE_END
        return program(topic, code, KPIPE_KAFKA_GROUP_INSTANCE_ID="only")

    def below(offsets):
        return {f"{p} {offset}" for p, end in offsets.items() for offset in range(end)}

    for _ in range(3):
        victim, moment = launch(), moments.randrange(300, 700)
        wait_until(lambda victim=victim, moment=moment: len(victim.lines()) >= moment)
        victim.process.kill()
        assert victim.process.wait() == -signal.SIGKILL
        written.update(victim.lines())
        assert below(topic.committed()) <= written
    assert below(topic.committed())

    last = launch()
    assert last.process.wait(60) == 0
    assert written | set(last.lines()) == below({0: 1000, 1: 1000, 2: 1000})
    assert topic.committed() == {0: 1000, 1: 1000, 2: 1000}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
@pytest.mark.parametrize("code", [RUN, START_WITH_HOOK], ids=["run", "shutdown_hook"])
def test_signal_lets_the_running_call_end_and_commits_it(source, program, code, number):
    topic = source().fill(range(20), key="hot")
    service = program(topic, code, SECONDS="0.3")
    service.wait_for("running")
    service.process.send_signal(number)

    assert service.process.wait(20) == 0
    calls = service.lines().count("running")
    assert calls < 20
    assert topic.committed() == {0: calls}
    assert "None" in service.lines()  # what on_stopped was given


@pytest.mark.parametrize(
    ("code", "number"),
    [(RUN, signal.SIGINT), (RUN, signal.SIGTERM), (START_WITH_HOOK, signal.SIGINT)],
    ids=["run-SIGINT", "run-SIGTERM", "shutdown_hook-SIGINT"],
)
def test_second_signal_ends_a_drain_at_once(source, program, code, number):
    topic = source().fill([0])
    service = program(topic, code, SECONDS="600")
    service.wait_for("running")

    def has_ended():
        service.process.send_signal(number)  # two that come together count as one
        return service.process.poll() is not None

    wait_until(has_ended, timeout=10)  # the drain alone would take 22 s
    assert service.process.returncode != 0
    assert topic.committed() == {0: 0}


def test_hung_thread_does_not_keep_the_process_past_the_deadline(source, program):
    topic = source().fill([0])
    shorter = "\n        stream = stream.with_drain_timeout(shutdown=0.5)"
    service = program(topic, shorter + RUN, SECONDS="600")
    service.wait_for("running")
    service.process.terminate()
    assert service.process.wait(10) == 0
    assert topic.committed() == {0: 0}


def test_question_that_times_out_after_python_has_ended_does_not_crash_the_exit(source, program):
    code = """
        import ctypes

        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.sleep, 4, None)  # draws out the moment after Python has ended
        handle = stream.to_custom(repr).start()
        time.sleep(0.3)
        handle.shutdown_gracefully(0)
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = f"127.0.0.1:{silent.getsockname()[1]}"
        assert program(source(), code, KAFKA_BOOTSTRAP_SERVERS=servers).process.wait(30) == 0


def test_started_pipeline_keeps_the_process_alive_until_it_is_closed(source, program):
    topic = source()
    service = program(
        topic,
        """
        async def sink(value):
            await asyncio.to_thread(say, value)
            if value == "stop":
                handle.close()

        handle = stream.to_custom(sink).start()
        say("the main thread ends")
        """,
    )
    service.wait_for("the main thread ends")
    topic.fill(["work"])
    service.wait_for("work")
    assert service.process.poll() is None

    topic.fill(["stop"])
    assert service.process.wait(20) == 0
    assert topic.committed() == {0: 2}


def test_ctrl_c_after_the_main_thread_has_ended_shows_in_the_status_and_still_cleans_up(
    source, program
):
    code = """
        import atexit, signal

        def interrupt(n):
            ended.wait()
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)

        atexit.register(print, "cleaned up")
        ended = threading.Event()
        stream.to_custom(interrupt).start()
        threading._register_atexit(ended.set)
    """
    service = program(source().fill([0]), code)
    assert (service.process.wait(20), service.lines()) == (-signal.SIGINT, ["cleaned up"])


@pytest.mark.parametrize(
    ("life", "status"),
    [("None", 0), ("handle.close()", 0), ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM)],
)
def test_forked_child_is_not_kept_alive_by_its_parents_pipeline(source, program, life, status):
    code = f"""
        import multiprocessing, signal

        with stream.to_custom(repr).start(shutdown_hook=True) as handle:
            child = multiprocessing.get_context("fork").Process(target=lambda: {life})
            child.start()
            child.join(10)
            say(child.exitcode)
            child.kill()
    """
    service = program(source(), code)
    assert (service.process.wait(30), service.lines()) == (0, [str(status)])


def test_start_without_the_hook_leaves_signals_alone(source, program):
    service = program(source().fill([0]), "stream.to_custom(say).start()")
    service.wait_for("0")
    service.process.terminate()
    assert service.process.wait(10) == -signal.SIGTERM


def test_one_signal_drains_every_pipeline_with_a_hook(source, program):
    topic = source().fill([0])
    service = program(
        topic,
        """
        for name in "ab":
            own = kpipe.json(sys.argv[1], {"group.id": sys.argv[1] + name})
            stopped = lambda error, name=name: say(name, "stopped", error)
            own.on_stopped(stopped).to_custom(repr).start(shutdown_hook=True)
        say("started")
        """,
    )
    service.wait_for("started")
    service.process.terminate()
    assert service.process.wait(20) == 0
    assert sorted(service.lines()) == ["a stopped None", "b stopped None", "started"]


@pytest.mark.parametrize(
    "ending",
    ["run()", "start(shutdown_hook=True)", "start(shutdown_hook=True).await_shutdown()"],
)
def test_signal_that_does_not_interrupt_the_main_threads_wait_is_heard(source, program, ending):
    """As happens to one that comes just before the wait, or that the system gives to a worker."""
    topic = source().fill([0])
    code = f"""
        import signal

        def sink(n):
            time.sleep(0.2)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        stream.to_custom(sink).{ending}
    """
    assert program(topic, code).process.wait(20) == 0
    assert topic.committed() == {0: 1}


@pytest.mark.parametrize(
    ("protocol", "store"),
    [
        ({"session.timeout.ms": "2000", "heartbeat.interval.ms": "200"}, "kafka"),
        ({"group.protocol": "consumer"}, "kafka"),
        ({"group.protocol": "consumer"}, "memory"),  # whose own saves prove nothing
    ],
    ids=["classic", "kip848", "kip848-memory"],
)
def test_process_that_was_frozen_past_its_session_leaves_its_records_to_the_new_owner(
    source, program, start, async_probe, tmp_path, protocol, store
):
    topic = source().fill(range(2000), key="one")
    frozen = program(
        topic,
        """
        import confluent_kafka

        def is_thawed():
            return os.path.exists(os.environ["THAWED"])

        class SlowToLearn(confluent_kafka.Consumer):
            "Like one whose coordinator answers long after the other brokers."

            delays = [4]

            def serve(self, call, *args):
                if is_thawed() and self.delays:
                    time.sleep(self.delays.pop())
                return call(*args)

            def consume(self, count, timeout):
                return self.serve(super().consume, count, timeout)

            def poll(self, timeout):
                time.sleep(timeout)  # so that it is not frozen inside the client
                return self.serve(super().poll, 0)

        def sink(n):
            if not is_thawed():  # from then on it would race ahead
                time.sleep(0.05)
            say(n)

        stream = stream.with_clients(consumer=SlowToLearn).with_offset_store(os.environ["STORE"])
        stream.on_revoked(lambda _: say("lost")).to_custom(sink).run()
        """,
        STORE=store,
        THAWED=str(tmp_path / "thawed"),
        **{f"KPIPE_KAFKA_{key.upper().replace('.', '_')}": text for key, text in protocol.items()},
    )
    frozen.wait_for("10")
    frozen.process.send_signal(signal.SIGSTOP)
    start(topic.stream(protocol).to_custom(async_probe()))
    topic.wait_for_commit()
    before = len(frozen.lines())
    (tmp_path / "thawed").touch()
    frozen.process.send_signal(signal.SIGCONT)
    frozen.wait_for("lost")
    assert frozen.lines().index("lost") - before <= 2


@pytest.mark.parametrize("store", ["kafka", "memory"])
def test_process_that_was_frozen_within_its_session_says_so_fails_nothing_and_goes_on(
    source, program, store
):
    topic = source().fill(range(200), key="one")
    code = f"""
        import logging

        async def sink(n):
            for _ in range(10):
                await asyncio.sleep(0.002)
            say(n)

        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        stream = stream.with_offset_store("{store}").with_commit_interval(600).with_timeout(4)
        stream.to_custom(sink).run(until_caught_up=True)
    """
    frozen = program(topic, code)
    frozen.wait_for("10")
    frozen.process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)  # from 4 s on, it doubts that it is still a member
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.process.wait(60) == 0
    assert list(filter(str.isdigit, frozen.lines())) == [str(n) for n in range(200)]
    assert any("was frozen" in line for line in frozen.lines())
