"""Times torch eager in a process of its own, which was started with THP_MEM_ALLOC_ENABLE=1."""

from collections.abc import Callable
from functools import cache

from .cases import CASES
from .harness import sampler, silence, use_threads


@cache
def _sampler(name: str) -> Callable[[], float]:
    (case,) = (case for case in CASES if case.name == name)
    use_threads(case.threads)
    silence()
    return sampler(case.make().peers["eager"])


def sample(name: str) -> float:
    return _sampler(name)()
