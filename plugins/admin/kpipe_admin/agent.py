"""`with_admin`: the part inside each instance, which reports and obeys."""

import logging
import threading
from queue import SimpleQueue
from typing import Any

from kpipe import ConfigError, Handle, Unavailable
from kpipe.arguments import Duration, seconds
from kpipe.errors import describe, printable
from kpipe_admin.channel import Channel, admin_topic, shared_secret
from kpipe_admin.messages import Ack, Command, Envelope, Order, RollCall
from kpipe_admin.scaling import WorkerBalancer
from kpipe_admin.telemetry import Telemetry
lazy from kpipe_admin import letters  # it brings in the command line's modules

log = logging.getLogger("kpipe.admin")

_LONGEST_INTERVAL_SECONDS = 15
_COMMAND_LIFE_SECONDS = 60


class Admin:
    def __init__(self, topic: str | None, secret: str | None, interval: Duration) -> None:
        self.topic = admin_topic(topic)
        # The environment's is read at the start, so that the module can be imported without it.
        self.secret = None if secret is None else shared_secret(secret)
        self.interval = seconds("with_admin's interval", interval)
        if self.interval > _LONGEST_INTERVAL_SECONDS:
            raise ConfigError(
                f"with_admin's interval is at most {_LONGEST_INTERVAL_SECONDS} s, not {interval!r}."
            )

    def watch(self, handle: Handle) -> Agent:
        return Agent(self, handle)


class Agent:
    """Serves one run. Nothing that goes wrong in here after the start stops the pipeline."""

    name = "the admin channel"

    def __init__(self, admin: Admin, handle: Handle) -> None:
        self._admin, self._handle, self._plan = admin, handle, handle.plan
        self._telemetry = Telemetry(handle, admin.interval)
        self._next_report_at = 0.0
        self._seen: dict[str, float] = {}  # commands, with the uptime at which they expire
        # Dead letters take long, and must not keep a pause waiting.
        self._controls: SimpleQueue[Command | None] = SimpleQueue()
        self._letters: SimpleQueue[Command | None] = SimpleQueue()
        self._replay: Handle | None = None
        self._ended = False

    def __enter__(self) -> None:
        topic, plan = self._admin.topic, self._plan
        if topic in plan.topics:
            raise ConfigError(
                f"The source ({plan.topics}) covers the admin topic {topic}. Narrow the source, "
                "or choose another with with_admin(topic=...)."
            )
        secret = shared_secret(self._admin.secret)
        self._channel = Channel(
            plan.config, topic, secret, (Command, RollCall), self._receive, self._report_if_due
        )
        self._channel.start()
        for queue in (self._controls, self._letters):
            threading.Thread(
                target=self._work, args=[queue], name="kpipe-admin-command", daemon=True
            ).start()

    def __exit__(self, *_: object) -> None:
        self._ended = True
        self._controls.put(None)
        self._letters.put(None)
        if self._replay is not None:
            self._replay.shutdown_gracefully(1)
        self._report()
        self._channel.close()

    def _report(self) -> None:
        self._channel.send(self._telemetry.report(self._ended))

    def _report_if_due(self) -> None:
        if (now := self._telemetry.uptime()) >= self._next_report_at:
            self._next_report_at = now + self._admin.interval
            self._report()

    def _receive(self, command: Envelope, is_old: bool) -> None:
        if not isinstance(command, Command):
            return self._report()
        written_after = command.to.get(self._telemetry.instance)
        if written_after is None or command.id in self._seen:
            return None
        now, expiry = self._telemetry.uptime(), written_after + _COMMAND_LIFE_SECONDS
        if now > expiry:
            return self._acknowledge(command, ok=False, detail="the command is too old")
        self._seen = {id: at for id, at in self._seen.items() if at >= now} | {command.id: expiry}
        is_slow = command.order.action in ("list letters", "replay letters")
        return (self._letters if is_slow else self._controls).put(command)

    def _work(self, queue: SimpleQueue[Command | None]) -> None:
        while (command := queue.get()) is not None and not self._ended:
            try:
                outcome = {"ok": True, "detail": "done"} | self._obey(command.order)
            except Exception as error:
                outcome = {"ok": False, "detail": describe(error)}
            self._report()  # first, so that whoever has the answer sees its effect
            self._acknowledge(command, **outcome)

    def _acknowledge(self, command: Command, **outcome: Any) -> None:
        ack = Ack(command=command.id, instance=self._telemetry.instance, **outcome)
        level = logging.DEBUG if command.order.action == "list letters" else logging.WARNING
        asked = printable(f"{command.by} asked for {command.order}")
        log.log(level, "%s: %s: %s.", self._plan.name, asked, ack.detail.rstrip("."))
        self._channel.send(ack)

    def _obey(self, order: Order) -> dict[str, Any]:
        """Returns the fields of the acknowledgement that say more than "done"."""
        handle = self._handle
        match order.action:
            case "pause":
                handle.pause(order.topic)
            case "resume":
                handle.resume(order.topic)
            case "stop":
                handle.leave_group()
            case "start":
                handle.join_group()
            case "restart":
                handle.leave_group()
                handle.join_group()
            case "workers":
                if any(isinstance(i, WorkerBalancer) for i in self._plan.settings.instruments):
                    raise ConfigError("with_worker_balancer sets this pipeline's worker count.")
                handle.set_concurrency(order.workers)
            case "move":
                moved = handle.move({to.id: to.offset for to in order.offsets})
                detail = f"moved {', '.join(map(str, sorted(moved))) or 'nothing'}"
                return {"detail": detail, "moved": [p._asdict() for p in moved]}
            case "list letters" | "replay letters":
                if order.action == "list letters":
                    return {"letters": letters.waiting_letters(self._plan, order.error)}
                return {"detail": letters.republish(self._plan, order.error, self._note_replay)}
        return {}

    def _note_replay(self, replay: Handle) -> None:
        self._replay = replay
        if self._ended:
            raise Unavailable("the instance is stopping")
