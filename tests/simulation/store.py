"""The real memory store behind a connection that fails, with Kafka's limit on metadata."""

from kpipe import Claim, Unavailable
from kpipe_kafka_offsets.metadata import commit_of, position_of
from kpipe_memory_offsets.store import MappingStore

_GROUP = "simulation"


class Store:
    def __init__(self, world):
        self.down_until = 0.0
        self._world = world
        self._store = MappingStore({})

    def load(self, ids):
        return self._store.load(_GROUP, ids)

    def claim(self, id):
        self._fail_if_unlucky()
        claim = self._store.claim(_GROUP, [id])[id]
        self._world.checker.claimed(id, claim.token)
        return claim

    def save(self, consumer, claims):
        self._fail_if_unlucky()
        stored = claims
        if limit := self._world.story.metadata_limit:
            stored = {
                id: Claim(position_of(commit_of(claim.position, limit, True)), claim.token)
                for id, claim in claims.items()
            }
        self._store.save(_GROUP, stored)
        for id, claim in stored.items():
            self._world.trace(consumer, "saves", id, claim.position.offset, claim.position.settled)
            self._world.checker.saved(id, claim.token, claims[id].position, claim.position)
        self._fail_if_unlucky()  # it is saved, and the answer is lost

    def _fail_if_unlucky(self):
        world = self._world
        if world.clock.now < self.down_until or world.application.chance(0.05):
            raise Unavailable("the store is down")
