"""Runs one pipeline as several members of its group, each in a process of its own."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from kpipe.applications.children import describe_exit
from kpipe.applications.supervisor import Supervisor
from kpipe.errors import PipelineError
from kpipe.handle import Handle
from kpipe.pipeline import Pipeline
from kpipe.status import Metrics

log = logging.getLogger("kpipe")

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0
_STEADY_SECONDS = 60.0  # a worker that lived this long is replaced after the first wait again

Explain = Callable[[PipelineError], str]


def run_workers(
    pipeline: Pipeline,
    load: Callable[[], Pipeline],
    count: int,
    until_caught_up: bool,
    explain: Explain,
) -> list[Metrics]:
    """Returns the last metrics of each worker that stopped well, or raises `PipelineError`.

    `explain` words a failure, in the worker's process. Where there is no fork, it and `load` are
    pickled, and each worker loads its own copy of `pipeline`.
    """
    loaded, plan = _Loaded(load, pipeline), pipeline.plan
    jobs = {
        f"{plan.name}-{number}": partial(_work, loaded, number, until_caught_up, explain)
        for number in range(1, count + 1)
    }
    waits = dict.fromkeys(jobs, _FIRST_WAIT_SECONDS)
    finished: list[Metrics] = []
    failures: list[str] = []
    with Supervisor() as supervisor:
        for name, job in jobs.items():
            supervisor.announce(name, plan)
            supervisor.add(name, job, plan.settings.shutdown_timeout)
        for ending in supervisor.endings():
            name = ending.name
            if ending.metrics is not None:
                finished.append(ending.metrics)
                if plan.ends_by_itself(until_caught_up) or supervisor.stopping:
                    continue
            elif ending.failure is not None or ending.status >= 0 or supervisor.stopping:
                failures.append(ending.failure or str(ending.unexplained))
                supervisor.stop()
                continue
            wait = _FIRST_WAIT_SECONDS if ending.lived_seconds > _STEADY_SECONDS else waits[name]
            waits[name] = min(2 * wait, _LONGEST_WAIT_SECONDS)
            how = "was stopped" if ending.metrics else describe_exit(ending.status)
            log.warning("%s %s. Replacing it in %g s.", name, how, wait)
            supervisor.add(name, jobs[name], plan.settings.shutdown_timeout, after=wait)
    if failures:
        raise PipelineError("\n".join(dict.fromkeys(failures)))
    return finished


class _Loaded:
    def __init__(self, load: Callable[[], Pipeline], pipeline: Pipeline | None = None) -> None:
        self._load = load
        self.pipeline = pipeline or load()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loaded, (self._load,)


def _work(
    loaded: _Loaded,
    number: int,
    until_caught_up: bool,
    explain: Explain,
    on_start: Callable[[Handle], None],
) -> Metrics:
    plan = loaded.pipeline.plan
    if instance := plan.config.get("group.instance.id"):  # members that share one fence each other
        plan = replace(plan, config={**plan.config, "group.instance.id": f"{instance}-{number}"})
    try:
        return Pipeline(plan).run(until_caught_up=until_caught_up, on_start=on_start)
    except PipelineError as error:
        raise PipelineError(explain(error)) from None
