"""A named parameter with its bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcog.arrays import FloatArray
from qcog.errors import InputError


@dataclass(frozen=True)
class Parameter:
    """A number between `low` and `high`.

    Searches move in asinh(value/scale), so differences are absolute below the parameter's scale and
    relative above it. The default scale is the whole range. A linear parameter is one in whose
    value G² is closer to quadratic than it is in that coordinate. If the bounds only exclude
    the endpoints of an open interval, `domain` is that interval, and a fixed value may lie
    anywhere inside it.
    """

    name: str
    low: float
    high: float
    scale: float = 0
    is_integer: bool = False
    is_linear: bool = False
    domain: tuple[float, float] = (0, 0)

    def __post_init__(self) -> None:
        if not -math.inf < self.low <= self.high < math.inf:
            raise InputError(
                f"{self.name} needs finite bounds, the lower first, found {self.low}, {self.high}."
            )
        if not self.scale:
            object.__setattr__(self, "scale", self.high - self.low or 1.0)

    @property
    def is_free(self) -> bool:
        """Whether the parameter is estimated, and not fixed."""
        return self.low < self.high

    def fix_value(self, value: float) -> Parameter:
        """Return a copy whose bounds both equal `value`."""
        is_in_range = self.low <= value <= self.high or self.domain[0] < value < self.domain[1]
        if not is_in_range or (self.is_integer and value != round(value)):
            type_description = "an integer" if self.is_integer else "a number"
            raise InputError(
                f"{self.name} is {type_description} from {self.low:g} to {self.high:g}, "
                f"found {value:g}."
            )
        return replace(self, low=value, high=value)

    def is_at_bound(self, value: float) -> bool:
        """Test whether the estimate `value` of a free parameter lies on a bound."""
        return self.is_free and min(value - self.low, self.high - value) <= 1e-4 * self.scale


def get_bounds(parameters: Sequence[Parameter]) -> FloatArray:
    """Return the lower and the upper bounds, of shape (2, parameter)."""
    bounds = [(parameter.low, parameter.high) for parameter in parameters]
    return np.array(bounds, dtype=float).reshape(-1, 2).T.copy()
