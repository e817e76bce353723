"""Real servers for the tests and benchmarks, and quick ways to look inside them."""
