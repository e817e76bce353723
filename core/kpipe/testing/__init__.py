"""Tools for testing pipelines and plugins."""

# Lazy, because pytest imports this package in every run, whether it is used or not.
lazy from kpipe.testing.broker import Broker
lazy from kpipe.testing.outcome import Outcome
lazy from kpipe.testing.rehearsal import run, run_async
lazy from kpipe.testing.store_contract import OffsetStoreContract

__all__ = ["Broker", "OffsetStoreContract", "Outcome", "run", "run_async"]
