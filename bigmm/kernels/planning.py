"""Whether skipping components would be quicker than taking them all, judged from the model alone.

Costs are in multiply-adds of one vector lane. A wrong guess costs time, and never accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.boxes import has_envelopes
from bigmm.kernels.interface import Terms
from bigmm.kernels.vectors import STRIP_BYTES

LEAST_SHARE = {"float32": math.exp(-45), "float64": math.exp(-100)}  # less is nothing, even to an empty component
_FEWEST_COMPONENTS = 16
_LEAST_WORK = 2**25  # multiply-adds in a block, or planning would be too large a part of it
_PROBES, _OTHERS = 8, 32  # components that the plan looks at
_STRAYING = 2.5  # deviations by which one of a tile's rows lies towards another component


class Plan(NamedTuple):
    """What skipping costs, as shares of a row's cost under all components."""

    for_a_row: float
    for_the_groups: float  # their boxes, and the padding of their last tiles

    def cost(self, n_rows: int) -> float:
        return self.for_a_row + self.for_the_groups / n_rows


def worth_planning(terms: Terms, n_rows: int) -> bool:
    k, d = terms.centres.shape
    return terms.layout != "factor" and k >= _FEWEST_COMPONENTS and n_rows * k * _pair_cost(terms, d) >= _LEAST_WORK


def plan_skipping(terms: Terms) -> Plan:
    """From how far some centres lie from others, feature by feature."""
    (k, d), real = terms.centres.shape, terms.centres.dtype
    margins, distances = _sampled_pairs(terms)
    margins -= math.log(float(np.finfo(real).eps) / k * LEAST_SHARE[real.name]) / 2  # half of all counts are yet 0
    counting = np.maximum(distances[:, -1] - _STRAYING, 0) ** 2 - _STRAYING**2 < 2 * margins
    # Scoring stops once a rival's distance on the features so far exceeds a row's own on all of them.
    partial = np.maximum(distances - _STRAYING, 0) ** 2 + np.arange(d)
    n_needed = (partial < (2 * margins + d + math.sqrt(8 * d))[:, None]).sum(1)
    n_scored = np.minimum(n_needed + 2, d)
    in_box = (n_needed > max(d / 2, 4)) | (not has_envelopes(terms))
    dense = k * _pair_cost(terms, d)
    rivals = (
        k * np.where(counting, 1.3 * _pair_cost(terms, d), in_box * (1.2 * scoring_cost(terms, n_scored) + 10)).mean()
    )
    in_tiles = (1.3 * _pair_cost(terms, d) + rivals) / dense
    guessing = (k * (min(d, 10) + 4) + 20 * d + 200) / dense
    return Plan(guessing + in_tiles, k * (3 * k * d / dense + in_tiles * STRIP_BYTES / real.itemsize / 2))


def scoring_cost(terms: Terms, n_features: np.ndarray | int) -> np.ndarray | float:
    return n_features * (n_features + 3) / 2 if terms.layout == "full" else 2 * n_features


def _pair_cost(terms: Terms, d: int) -> float:
    """Of its score, its moments and its part of the softmax."""
    return float(2 * scoring_cost(terms, d) + 20)


def _sampled_pairs(terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """How much higher a rival's peak is than a component's, and their distance on the first 1 to d features."""
    k, factors = len(terms.constants), terms.factors
    probes = np.argsort(-terms.constants, kind="stable")[np.arange(_PROBES) * k // (2 * _PROBES)]  # no dead ones
    others = slice(None, None, -(-k // _OTHERS))
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = terms.centres[probes] - terms.centres[others, None]
        if terms.layout == "diag":
            whitened = offsets * factors[others, None]
        else:
            whitened = offsets @ (factors if terms.layout == "tied" else factors[others])
        distinct = probes != np.arange(k)[others, None]
        margins = terms.constants[others, None] - terms.constants[probes]
        return margins[distinct], np.sqrt((whitened[distinct] ** 2).cumsum(-1))
