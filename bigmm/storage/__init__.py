"""Runs, checkpoints and row outputs: the only code that writes."""
