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
    # Another finder, which loses one of Inductor's private names as a later release might.
    first = """
    import importlib.machinery, sys, warnings

    class Renaming(importlib.machinery.SourceFileLoader):
        @classmethod
        def find_spec(cls, name, path, target=None):
            if name == "torch._inductor.lowering":
                spec = importlib.machinery.PathFinder.find_spec(name, path)
                spec.loader = cls(name, spec.origin)
                return spec

        def exec_module(self, module):
            super().exec_module(module)
            original = module.make_fallback

            def make_fallback(op, *args, **kwargs):
                if "myops" in str(op) and kwargs.get("override_decomp"):
                    module.make_fallback = original
                    raise AttributeError("renamed")
                return original(op, *args, **kwargs)

            module.make_fallback = make_fallback

    sys.meta_path.insert(0, Renaming)
    warnings.showwarning = lambda w, *_: "torch_ops" in str(w) and print("renamed" in str(w))
    import torch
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

        import torch._inductor.lowering

        torch._inductor.config.unsafe_marked_cacheable_functions = {"a user's": "own"}
        compiled = torch.compile(lambda c, x: torch.ops.myops.select(c, x, -x) * 3)
        print(compiled(torch.tensor([True, False]), torch.ones(2)).tolist())
        print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "0"]
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[3.0, -3.0]", "1"]
    source = package / "_ops" / "select.py"
    source.write_text(source.read_text().replace("y.ndim)), x, y)", "y.ndim)), y, x)"))
    assert run_python(code, cwd=tmp_path).split("\n")[:2] == ["[-3.0, 3.0]", "0"]
