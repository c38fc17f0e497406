"""Summary statistics over seeds."""

import dataclasses

import numpy as np
from scipy import special

from jaxssp._core._arguments import real


@dataclasses.dataclass(frozen=True)
class Mean:
    """A mean over seeds with its confidence interval. With one seed the interval is NaN."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    count: int

    def __str__(self) -> str:
        if np.ndim(self.mean):
            return repr(self)
        margin = "" if self.count < 2 else f" ± {(self.high - self.low) / 2:.3g}"
        return f"{self.mean:.6g}{margin}"


def estimate(samples: np.ndarray, level: float = 0.95) -> Mean:
    """The mean over the first axis, with Student's interval."""
    level = real("level", level, 0, 1, exclusive=True)
    count = len(samples)
    blank = np.full(samples.shape[1:], np.nan)
    mean = samples.mean(axis=0, dtype=np.float64) if count else blank
    margin = blank
    if count > 1:
        error = samples.std(axis=0, ddof=1, dtype=np.float64) / np.sqrt(count)
        margin = special.stdtrit(count - 1, (1 + level) / 2) * error
    return Mean(mean, mean - margin, mean + margin, count)
