"""Whole services on top of `Pipeline`: steps by name, configuration, and several processes."""
