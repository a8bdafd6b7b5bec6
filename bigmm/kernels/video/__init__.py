"""The kernels of background subtraction.

A frame goes through `light` (with `clouds`), `votes` (with `mixtures`), `outlines`, and `verdicts` (with `runs`).
Each stage leaves its findings in `planes` for the next.
"""
