"""What alternating least squares minimises."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Float32 cannot balance a larger weight, or rating, against the ordinary ones.
LARGEST = 1e6
CROWD = 5000


class Penalty(NamedTuple):
    """A row's L2 weight: `base + per_weight * its observed weight + per_rating * its ratings`."""

    base: float = 0
    per_weight: float = 0
    per_rating: float = 0


@dataclass(frozen=True)
class Loss:
    """Weighted squared error of the scores x·y, plus an L2 penalty on each row of factors."""

    implicit: bool
    alpha: float
    regularization: float
    regularizer: Literal["frequency", "count", "constant"]

    def penalty(self, other_count: int) -> Penalty:
        """The regulariser for rows that face `other_count` rows on the other side."""
        match self.regularizer:
            case "frequency":
                unobserved = min(other_count, CROWD) if self.implicit else 0
                return Penalty(self.regularization * unobserved, per_weight=self.regularization)
            case "count":
                return Penalty(per_rating=self.regularization)
            case "constant":
                return Penalty(self.regularization)
