"""The surface matrix: each input, interface and feature in one row, beside its limit and peers."""
