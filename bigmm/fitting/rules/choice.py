"""Which update rule the settings ask for."""

import numpy as np

from bigmm.fitting.principal import EvenNoise
from bigmm.fitting.rules.anchoring import Anchored
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.rules.variational import Variational
from bigmm.fitting.settings import Settings


def rule_for(settings: Settings, floor: np.ndarray, total_weight: float, scales: np.ndarray | None) -> Rule:
    limits = floor, settings.reg_covar, settings.min_weight
    if settings.prior:
        k = settings.components[0]
        return Variational(*limits, request=settings.prior, n_components=k, total_weight=total_weight, scales=scales)
    if settings.start and (settings.freeze or settings.adapt):
        return Anchored(*limits, start=settings.start, frozen=settings.freeze, relevance=settings.adapt or 0.0)
    return (EvenNoise if settings.even_noise else Rule)(*limits)
