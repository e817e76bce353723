"""Tools for testing pipelines and plugins."""

from kpipe.testing.store_contract import OffsetStoreContract

__all__ = ["OffsetStoreContract"]
