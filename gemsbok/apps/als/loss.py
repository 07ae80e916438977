"""What alternating least squares minimises."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Loss:
    """Weighted squared error of the scores x·y, plus an L2 penalty on each row of factors."""

    implicit: bool
    alpha: float
    regularization: float
    regularizer: Literal["frequency", "count", "constant"]
