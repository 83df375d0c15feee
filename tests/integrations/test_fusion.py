"""What Inductor fuses, and what its cache serves."""

import re
import shutil
from pathlib import Path

import pytest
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
    assert kernels_called(code) == ["box_cox"]


def kernels_called(code):
    return re.findall(r"^[^#\n]*= torch.ops.myops.(\w+)", code, re.MULTILINE)


LARGE = {
    "alone": (lambda c, a, b: lerp(a, b, 0.25), ["lerp"], ["_lerp_backward"]),
    "between kernels": (lambda c, a, b: lerp(a @ b.T, a.T, b[0]) @ b, ["lerp"], None),
    "in a chain": (lambda c, a, b: lerp(a.sin(), broadcast_to(b[0], a.shape), b).cos(), [], []),
    "a gradient not wanted": (lambda c, a, b: lerp(a.sin(), b.detach(), 0.25).cos(), [], []),
    "a row mask": (lambda c, a, b: select(c[:, 0], a * 2, b).sin(), [], []),
    "a stored mask": (lambda c, a, b: select(c.T, a * 2, b), ["select"], ["select"] * 2),
    "a computed mask": (lambda c, a, b: select(a > b, a * 2, 0), [], None),
    "in place": (lambda c, a, b: torch_ops.lerp_(a.sin(), b, b), [], []),
}


@pytest.mark.parametrize("case", LARGE)
def test_a_large_call_is_fused_where_that_pays(case, compiler):
    function, forward, backward = LARGE[case]
    c, leaves = torch.rand(80, 80) < 0.5, [torch.rand(80, 80, requires_grad=True) for _ in range(2)]

    def outcome(function):
        result = function(c, *leaves)
        return result, *torch.autograd.grad(result, leaves, c.float(), materialize_grads=True)

    compiled = torch.compile(function, fullgraph=True, dynamic=case == "in a chain")
    results, code = run_and_get_code(outcome, compiled)
    assert_close(results, outcome(function), rtol=1e-5, atol=1e-4)
    assert kernels_called(code[0]) == forward
    assert backward is None or kernels_called(code[1]) == backward


def test_updates_of_inputs_are_fused_and_keep_their_order(compiler):
    def step(lone, by_number, read_later, follower, shifted, end):
        doubled = torch_ops.lerp_(read_later, end, 0.5) * 2
        torch_ops.lerp_(follower, lone, 0.5)  # reads what the next line overwrites
        torch_ops.lerp_(lone, end, end[0])
        torch_ops.lerp_(shifted, shifted[0], end)
        return doubled, torch.ops.myops.lerp_.Scalar(by_number, end, 0.25)

    tensors = [torch.rand(80, 80) for _ in range(6)]
    copies = [tensor.clone() for tensor in tensors]
    results, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), *tensors)
    assert_close((results, tensors), (step(*copies), copies), rtol=0, atol=0)
    assert kernels_called(code) == []


COMPILE_AND_REPORT = """
    import re, torch_ops
    from torch._inductor.utils import run_and_get_code

    compiled = torch.compile(lambda c, x: torch_ops.select(c, x, -x) + 1)
    result, (code,) = run_and_get_code(compiled, torch.tensor([True, False]), torch.ones(2))
    called = re.search(r"^[^#\\n]*= torch.ops.myops.select", code, re.MULTILINE)
    print(result.tolist(), "called" if called else "fused")
"""


def test_importing_after_the_first_compile():
    first = """
    import torch
    torch.compile(lambda x: x + 1)(torch.ones(2))
    """
    assert run_python(first + COMPILE_AND_REPORT).strip() == "[2.0, 0.0] fused"


def test_where_fusion_cannot_be_registered_the_kernels_run():
    # A later release might lose one of Inductor's private names.
    first = """
    import warnings, torch, torch._inductor.compile_fx
    from torch._inductor import pattern_matcher

    warnings.showwarning = lambda w, *_: "torch_ops" in str(w) and print("CallFunction" in str(w))
    original = pattern_matcher.CallFunctionVarArgs
    del pattern_matcher.CallFunctionVarArgs
    import torch_ops
    pattern_matcher.CallFunctionVarArgs = original
    """
    printed = run_python(first + COMPILE_AND_REPORT, env={"TORCHINDUCTOR_FX_GRAPH_CACHE": "0"})
    assert printed.splitlines() == ["True", "[2.0, 0.0] called"]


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

        import torch._inductor.compile_fx

        torch._inductor.config.unsafe_marked_cacheable_functions = {"a user's": "own"}
        compiled = torch.compile(lambda c, x: torch.ops.myops.select(c, x, -x) * 3)
        print(compiled(torch.tensor([True, False]), torch.ones(2)).tolist())
        print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "0"]
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "1"]
    source = package / "_ops" / "select.py"
    source.write_text(source.read_text().replace("device(condition, x", "device(~condition, x"))
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[-3.0, 3.0]", "0"]
