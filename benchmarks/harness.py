"""What a case is, and how its contenders are checked and timed."""

import logging
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

OURS, LIMIT = "ours", "limit"
CORES = sorted(os.sched_getaffinity(0))
ORDER = random.Random(0)

Call = Callable[[], Any]


@dataclass
class Contest:
    """Calls that compute the same thing. The first peer is the reference for the others."""

    ours: Call
    peers: dict[str, Call]
    limit: Call | None = None
    exact: np.ndarray | None = None  # the result's first rows, in extended precision
    tolerance: float = 1e-4
    # Other calls, which are timed for scale and are no peers.
    baselines: dict[str, Call] = field(default_factory=dict)


@dataclass
class Case:
    operator: str
    label: str
    make: Callable[[], Contest]
    targets: dict[str, float] = field(default_factory=dict)  # the least speed-ups, by contender
    threads: int = 1
    huge_page_peer: bool = False
    reports_memory: bool = False

    @property
    def name(self) -> str:
        return f"{self.operator} {self.label}" + (f", {self.threads} threads" * (self.threads > 1))


def silence() -> None:
    warnings.simplefilter("ignore")  # the peers' formulas divide by 0, then discard the result
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)


def use_threads(count: int) -> None:
    """The affinity also holds a peer that has no setting for its threads."""
    torch.set_num_threads(count)
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), CORES[-count:])


def copy_limit(*tensors: Tensor) -> Call:
    """A copy into ready memory that moves as many bytes as the tensors hold."""
    source = torch.ones(sum(t.nbytes for t in tensors) // 8)
    target = source.clone()
    return lambda: target.copy_(source)


def as_tensors(result: Any) -> list[Tensor]:
    if isinstance(result, (list, tuple)):
        return [tensor for part in result for tensor in as_tensors(part)]
    return [result.detach() if isinstance(result, Tensor) else torch.tensor(np.asarray(result))]


def worst_ulp(result: Tensor, exact: np.ndarray) -> float:
    unit = np.ldexp(torch.finfo(result.dtype).eps, np.frexp(exact)[1] - 1)
    return float(np.max(np.abs(result[: len(exact)].double().numpy() - exact) / unit))


def check(contest: Contest) -> dict[str, float]:
    """Raises if a contender is wrong, and returns each one's worst error in ULP."""
    expected, errors = None, {}
    for name, call in (contest.peers | {OURS: contest.ours}).items():
        results = as_tensors(call())
        if contest.exact is not None:
            errors[name] = worst_ulp(results[0], contest.exact)
        # A spread of elements, so that checking 640 MB is quick.
        picks = [t.flatten()[:: t.numel() // 100_003 + 1].double() for t in results]
        expected = expected or picks
        torch.testing.assert_close(
            picks,
            expected,
            rtol=contest.tolerance,
            atol=contest.tolerance,
            equal_nan=True,
            msg=f"{name}: {{}}".format,
        )
    return errors


def peak_megabytes(call: Call) -> float:
    """How far the call raises the resident memory."""

    def peak() -> int:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    call()
    return (peak() - before) / 1e3


def seconds_per_call(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def sampler(call: Call, duration: float = 0.005) -> Callable[[], float]:
    """A function that times the call for about that many seconds, with warm caches."""
    once = seconds_per_call(call, 1)
    repeats = 1 if once > duration else int(duration / seconds_per_call(call, 3)) + 1

    def sample() -> float:
        if once < 0.05:
            seconds_per_call(call, repeats)
        return seconds_per_call(call, repeats)

    return sample


def time_in_turn(
    samplers: dict[str, Callable[[], float]], budget: float, least_rounds: int = 5
) -> dict[str, dict[str, float]]:
    """Each one's median, and its interquartile range as a share of that."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    deadline = time.perf_counter() + budget
    while len(samples[OURS]) < least_rounds or time.perf_counter() < deadline:
        # In a fixed order, one contender would always find the inputs cached by the one before.
        for name in ORDER.sample(list(samplers), len(samplers)):
            samples[name].append(samplers[name]())
    summary = {}
    for name, values in samples.items():
        low, median, high = statistics.quantiles(values, n=4, method="inclusive")
        summary[name] = {"seconds": median, "spread": (high - low) / median}
    return summary
