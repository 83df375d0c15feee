"""Finding the maximum of a likelihood, and the interval around it."""

import math
from collections.abc import Callable
from statistics import NormalDist

from .likelihood import Likelihood

# The scan's distances from the origin, and the step of a difference, are in `Likelihood.unit`s.
_SCAN = [math.sinh(step / 4) for step in range(-12, 13)]
_DIFFERENCE_STEP = 1e-5  # It balances the rounding error of a central difference with its bias.

_TOLERANCE = 1e-10  # The error of a root, as a share of the bracket in which it was found.


def cutoff(level: float) -> float:
    """How far the log-likelihood falls at the ends of an interval: half a chi-squared quantile."""
    return NormalDist().inv_cdf((1 - level) / 2) ** 2 / 2


def find_maximum(likelihood: Likelihood) -> float:
    """The lambda of greatest likelihood."""
    origin, unit = likelihood.origin, likelihood.unit

    def rise(lambda1: float) -> float:
        step = _DIFFERENCE_STEP * max(unit, abs(lambda1 - origin))
        return likelihood.score(lambda1 + step) - likelihood.score(lambda1 - step)

    # With predictors there can be several peaks, so the climb starts from the best of a scan.
    start = max((origin + unit * distance for distance in _SCAN), key=likelihood.score)
    return _first_root(rise, start, math.copysign(unit / 8, rise(start)))


def find_interval(likelihood: Likelihood, best: float, level: float) -> tuple[float, float]:
    """The nearest lambdas on each side of `best` that a likelihood-ratio test would reject."""
    threshold = likelihood.score(best) - cutoff(level)
    step = likelihood.unit / math.sqrt(len(likelihood.values))  # about a standard error

    def excess(lambda1: float) -> float:
        return likelihood.score(lambda1) - threshold

    return _first_root(excess, best, -step), _first_root(excess, best, step)


def _first_root(function: Callable[[float], float], start: float, step: float) -> float:
    """Walk from `start` in steps that double until the sign changes, and find the root there.

    The walk ends, since the likelihood falls without limit on both sides.
    """
    near, at_near = start, function(start)
    while at_near != 0:
        far = near + step
        at_far = function(far)
        if not at_near * at_far > 0:
            return _root_between(function, near, at_near, far, at_far)
        near, at_near, step = far, at_far, 2 * step
    return near


def _root_between(
    function: Callable[[float], float], a: float, at_a: float, b: float, at_b: float
) -> float:
    """Ridders' method, which converges quadratically and at least halves the bracket each time."""
    tolerance = max(_TOLERANCE * abs(b - a), 4 * math.ulp(max(abs(a), abs(b))))
    root = math.inf
    while True:
        middle = (a + b) / 2
        at_middle = function(middle)
        if at_middle == 0:
            return middle
        share = at_middle / math.sqrt(at_middle**2 - at_a * at_b)
        previous, root = root, middle + (middle - a) * math.copysign(1, at_a) * share
        at_root = function(root)
        if at_root == 0 or not abs(root - previous) > tolerance:
            return root

        if at_root * at_middle < 0:
            a, at_a, b, at_b = middle, at_middle, root, at_root
        elif at_root * at_a < 0:
            b, at_b = root, at_root
        else:
            a, at_a = root, at_root
