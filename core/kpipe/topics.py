"""The topics that a source reads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kpipe.arguments import topic_name
from kpipe.errors import ConfigError

TopicsLike = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_KAFKAS_OWN = frozenset({"__consumer_offsets", "__transaction_state", "__share_group_state"})


@dataclass(frozen=True)
class Topics:
    """Patterns are matched here, by `fullmatch`: the client and the broker each have a dialect."""

    names: tuple[str, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()

    @classmethod
    def of(cls, given: TopicsLike) -> Topics:
        if isinstance(given, Mapping):
            raise ConfigError("A source takes its topics first, and then its config.")
        several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        items = list(given) if several else [given]  # type: ignore[arg-type]
        if not items:
            raise ConfigError("A source needs at least one topic.")
        patterns = [i for i in items if isinstance(i, re.Pattern) and isinstance(i.pattern, str)]
        names = [topic_name(item) for item in items if item not in patterns]
        return cls(tuple(dict.fromkeys(names)), tuple(patterns))

    @classmethod
    def union(cls, parts: Sequence[Topics]) -> Topics:
        names = tuple(name for part in parts for name in part.names)
        return cls(names, tuple(pattern for part in parts for pattern in part.patterns))

    def __contains__(self, topic: str) -> bool:
        if topic in self.names:
            return True
        return topic not in _KAFKAS_OWN and any(p.fullmatch(topic) for p in self.patterns)

    def __str__(self) -> str:
        return ", ".join([*self.names, *(f"/{pattern.pattern}/" for pattern in self.patterns)])
