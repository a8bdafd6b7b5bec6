"""What a pass learns about the rows under one model: all that an update rule may see."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over rows, weighted by responsibility. Moments are about `centres`, the model's means as rounded."""

    centres: np.ndarray
    epsilon: float  # of the float type that they were computed in
    total_weight: float
    log_likelihood: float
    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray
    hidden_entropy: float  # of missing values, given the rest of their row and its component

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.centres,
            self.epsilon,
            self.total_weight + other.total_weight,
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            self.first + other.first,
            self.second + other.second,
            self.hidden_entropy + other.hidden_entropy,
        )

    @property
    def mean_log_likelihood(self) -> float:
        return self.log_likelihood / self.total_weight
