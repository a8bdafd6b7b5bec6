"""Mixtures and their statistics, as immutable values."""
