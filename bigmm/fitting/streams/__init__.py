"""Fitting batch by batch, for `partial_fit`."""
