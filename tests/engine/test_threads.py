import threading

from kpipe.engine import calls, thread_driver
from kpipe.engine.desk import Bell
from tests.bed.waiting import wait_until


def test_threads_of_a_burst_end_once_idle_and_come_back_for_the_next(
    source, on_driver, start, monkeypatch
):
    for module in (calls, thread_driver):
        monkeypatch.setattr(module, "IDLE_THREAD_SECONDS", 0.05)
    topic, bursts = source(), [threading.Barrier(20), threading.Barrier(20)]
    threads = set()

    def meet(number):
        threads.add(threading.current_thread())
        bursts[number // 20].wait(20)

    start(topic.stream().pipe(on_driver(lambda number: number)).to_custom(meet))
    for first in (0, 20):
        topic.fill(range(first, first + 20)).wait_for_commit()
        wait_until(lambda: sum(thread.is_alive() for thread in threads) <= 1)
    assert len(threads) >= 39


def test_a_wait_that_is_nearly_due_ends():
    """A timer's thread is often late. The timeouts here run out as the wait begins."""
    bell, answers = Bell(), set()

    def wait_again_and_again():
        for _ in range(20_000):
            bell.ring()
            answers.add((bell.wait(1), bell.wait(1e-9)))

    waiter = threading.Thread(target=wait_again_and_again, daemon=True)
    waiter.start()
    waiter.join(60)
    assert (waiter.is_alive(), answers) == (False, {(True, False)})
