"""What Inductor fuses, and what its cache serves."""

import shutil
from pathlib import Path

import torch
from helpers import run_python
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import torch_ops
from torch_ops import box_cox, broadcast_to, lerp, select


def test_a_chain_is_one_kernel_and_box_cox_stays_ours(compiler):
    def chain(c, a, b, w):
        blend = lerp(a * 2, b, broadcast_to(w, a.shape))
        return box_cox(select(c, blend.relu(), b) + 1, w)

    arguments = torch.rand(64) < 0.5, torch.rand(64, 32), torch.rand(64, 32), torch.rand(32)
    result, (code,) = run_and_get_code(torch.compile(chain, fullgraph=True), *arguments)
    assert_close(result, chain(*arguments))
    assert code.count("async_compile.cpp_pybinding") == 1
    calls = [line for line in code.splitlines() if "= torch.ops.myops." in line and "#" not in line]
    assert len(calls) == 1
    assert "box_cox" in calls[0]


COMPILE_AND_REPORT = """
    import torch_ops
    from torch._inductor.utils import run_and_get_code

    compiled = torch.compile(lambda c, x: torch_ops.select(c, x, -x) + 1)
    result, (code,) = run_and_get_code(compiled, torch.tensor([True, False]), torch.ones(2))
    print(result.tolist(), "buf0 = torch.ops.myops" in code)
"""


def test_importing_after_the_first_compile():
    first = """
    import torch
    torch.compile(lambda x: x + 1)(torch.ones(2))
    """
    assert run_python(first + COMPILE_AND_REPORT).strip() == "[2.0, 0.0] False"


def test_importing_the_package_does_not_import_the_compiler():
    code = """
        import sys, torch_ops
        print(sorted({"torch._dynamo", "torch._inductor", "sympy"} & set(sys.modules)))
    """
    assert run_python(code).strip() == "[]"


def test_an_upgrade_is_not_served_the_old_graph(tmp_path):
    package = shutil.copytree(Path(torch_ops.__file__).parent, tmp_path / "torch_ops")
    code = """
        import torch, torch_ops
        from torch._dynamo.utils import counters

        compiled = torch.compile(lambda c, x: torch.ops.myops.select(c, x, -x) * 3)
        print(compiled(torch.tensor([True, False]), torch.ones(2)).tolist())
        print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "0"]
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "1"]
    source = package / "_ops" / "select.py"
    source.write_text(source.read_text().replace("y.ndim)), x, y)", "y.ndim)), y, x)"))
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[-3.0, 3.0]", "0"]
