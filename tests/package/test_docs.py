"""The examples, and the Python in the README and the docs."""

import re
import sys

import pytest
import torch
from helpers import EXIT_OF_A_RANK, LOOPBACK, ROOT, run, run_python
from specs import PUBLIC_OVERLOADS

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if code_blocks(p)], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    script = "import torch; torch.manual_seed(0)\n"
    for block in code_blocks(page):
        if block.startswith("# torchrun"):
            (tmp_path / "ranks.py").write_text(block + EXIT_OF_A_RANK)
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
            torchrun += ["--standalone", "--local-addr=127.0.0.1", "ranks.py"]
            run(torchrun, cwd=tmp_path, env=LOOPBACK)
        else:
            script += block
    run_python(script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_documented_schemas_are_the_registered_ones():
    (block,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/operators.md").read_text(), re.DOTALL)
    documented = {str(torch._C.parse_schema(f"myops::{line}")) for line in block.splitlines()}
    assert documented == {str(op._schema) for op in PUBLIC_OVERLOADS}


def test_the_moving_average():
    printed = run([sys.executable, ROOT / "examples" / "moving_average.py"])
    assert [line.split()[-1] for line in printed.splitlines()] == ["1.63", "1.63", "1.00", "1.63"]


def printed_numbers(example):
    printed = run([sys.executable, ROOT / "examples" / example])
    return [float(line.split()[-1]) for line in printed.splitlines()]


def test_the_table():
    accuracy, probability = printed_numbers("table.py")
    assert accuracy > 0.94 and 0 <= probability <= 1


def test_the_forecaster():
    error, coverage, forecast_total, true_total = printed_numbers("forecaster.py")
    assert error < 0.14  # The noise alone gives 0.1.
    assert forecast_total == pytest.approx(true_total, rel=0.03)
    assert coverage == pytest.approx(0.9, abs=0.03)


@pytest.mark.long
def test_the_demo():
    printed = run([sys.executable, ROOT / "examples" / "demo.py"])
    errors = re.findall(r" ms +(\S+) .* ms", printed)
    losses = re.findall(r"loss with the layer +(\S+)", printed)
    assert [float(error) < 1e-6 for error in errors] == [True] * 6
    assert "Compiled for any batch size, it is 1 graph" in printed
    assert [float(loss) < 0.003 for loss in losses] == [True, True]


def test_the_coefficients_are_those_of_their_generator():
    generated = run([sys.executable, ROOT / "tools" / "coefficients.py"])
    assert generated == (ROOT / "csrc" / "math" / "coefficients.h").read_text()
