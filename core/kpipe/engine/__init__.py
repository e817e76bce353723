"""The threads, loops and clients around the decisions. `run.py` puts them together."""
