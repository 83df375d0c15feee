"""Checks and times each case, and writes the results as JSON and a chart."""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

import torch_ops

from . import huge_pages, report
from .cases import CASES
from .harness import (
    LIMIT,
    OURS,
    Case,
    check,
    peak_megabytes,
    sampler,
    silence,
    time_in_turn,
    use_threads,
)


def huge_page_sampler(case: Case, stack: ExitStack) -> Callable[[], float]:
    # Torch has read this setting already in this process, so it holds only in the new one.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    return lambda: pool.submit(huge_pages.sample, case.name).result()


def measure(case: Case, budget: float) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.compiler.reset()
    use_threads(case.threads)
    contest = case.make()
    megabytes = peak_megabytes(contest.ours) if case.reports_memory else None
    errors = check(contest)
    calls = {OURS: contest.ours, **contest.peers, **contest.baselines, LIMIT: contest.limit}
    samplers = {name: sampler(call) for name, call in calls.items() if call}
    with ExitStack() as stack:
        if case.huge_page_peer:
            samplers["eager, huge pages"] = huge_page_sampler(case, stack)
        contenders = time_in_turn(samplers, budget)
    for name, error in errors.items():
        contenders[name]["ulp"] = error
    return {
        "case": case.name,
        "targets": case.targets,
        "contenders": contenders,
        "megabytes": megabytes,
    }


def main() -> None:
    operators = sorted({case.operator for case in CASES})
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("operator", nargs="?", choices=operators)
    parser.add_argument("--match", default="", help="a regular expression for the cases' names")
    parser.add_argument("--seconds", type=float, default=2, help="the time to spend on each case")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    silence()

    cases = [
        c
        for c in CASES
        if options.operator in (None, c.operator) and re.search(options.match, c.name)
    ]
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{processor[1] if processor else os.uname().machine}, {torch_ops.cpu_capability()}"
    results: dict[str, Any] = {"machine": f"{machine}, torch {torch.__version__}", "cases": []}
    print(results["machine"])
    for number, case in enumerate(cases, 1):
        print(f"\n[{number}/{len(cases)}] {case.name}", flush=True)
        results["cases"].append(measure(case, options.seconds))
        print(report.text(results["cases"][-1]), flush=True)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "results.json").write_text(json.dumps(results, indent=1))
    (options.output / "results.md").write_text(report.table(results["cases"]))
    report.chart(results, options.output / "speedups.png")
    print(f"\nWrote the results to {options.output}")


if __name__ == "__main__":
    # Inductor's cache would serve code for one instruction set to a run on another.
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        main()
