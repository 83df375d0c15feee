"""Every public function and layer means the same under each tracer."""

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import torch_ops
from torch_ops import foreach_lerp_, lerp, lerp_, select

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def updated(update):
    def function(a, b):
        a = a.clone()
        update(a, b)
        return a

    return function


def stochastic(update):
    """Weight 1 of a float16 value leaves nothing to chance."""
    return lambda a, b: updated(update)(a.half(), b.half())


FUNCTIONS = {
    "lerp": lambda a, b: lerp(a, b, b) + lerp(a, b, 0.25) + lerp(a, b, 1 / a.shape[1]),
    "lerp_": updated(lambda a, b: lerp_(a, b, 0.25)),
    "lerp_ stochastic": stochastic(lambda a, b: lerp_(a, b, 1, stochastic=True)),
    "foreach_lerp_": updated(lambda a, b: foreach_lerp_([a], [b], 0.25)),
    "foreach_lerp_ tied": updated(lambda a, b: foreach_lerp_([a, a], [b, b], b.mean())),
    "foreach_lerp_ list": updated(
        lambda a, b: foreach_lerp_([a[0], a[1]], [b[1], b[0]], [b[0], 1])
    ),
    "foreach_lerp_ stochastic": stochastic(
        lambda a, b: foreach_lerp_([a], [b], 1, stochastic=True)
    ),
    "select": lambda a, b: (
        select(a[:, 0] > 0.5, a, b) + select(a > b, 1.5, b) + select(a > b, 1, 2)
    ),
    "box_cox": lambda a, b: torch_ops.box_cox(a, b, 1.0) + torch_ops.box_cox(a, 0.5, eps=None),
    "inv_box_cox": lambda a, b: torch_ops.inv_box_cox(a, b[0], 1),
    "batch_box_cox": lambda a, b: torch_ops.batch_box_cox(a, 0.5, b[0]),
    "yeo_johnson": lambda a, b: torch_ops.yeo_johnson(a - b, b) + torch_ops.yeo_johnson(a, 0.5),
    "inv_yeo_johnson": lambda a, b: torch_ops.inv_yeo_johnson(a - b, b),
    "broadcast_to": lambda a, b: torch_ops.broadcast_to(a[0], b.shape),
    "broadcast_args": lambda a, b: torch_ops.broadcast_to(
        a[0], torch_ops.broadcast_args(b.shape, [2, 1, 1])
    ),
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a, b):
        return self.function(a, b)


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch_ops.nn.BoxCox(3).fit(torch.rand(50, 3))
        self.second = torch_ops.nn.YeoJohnson(3, dim=1, nan=0).fit(torch.randn(50, 3))

    def forward(self, a, b):
        mean = self.first.inverse_mean(a, 0.1)
        return self.second(self.first(a)[..., None])[..., 0] + self.first.inverse(b) + mean


def without_dead_code(model, _):
    traced = torch.fx.symbolic_trace(model)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def lowered(model, arguments):
    shapes = [{0: torch.export.Dim.AUTO}] * 2
    program = torch.export.export(model, arguments, dynamic_shapes=shapes)
    program = program.run_decompositions(torch_ops.decomposition_table())
    assert not [node for node in program.graph.nodes if "myops" in str(node.target)]
    return program.module()


TRACERS = {
    "fx": without_dead_code,
    "functionalize": lambda model, _: torch.func.functionalize(model),
    "compile": lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "lowered": lowered,
}
if hasattr(torch.jit, "trace"):  # torch 2.16 has dropped it
    TRACERS["jit"] = torch.jit.trace


@pytest.mark.parametrize("name", [*FUNCTIONS, "layers"])
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_follows_new_input(tracer, name, compiler):
    model = Layers() if name == "layers" else Model(FUNCTIONS[name])
    traced = TRACERS[tracer](model, (torch.rand(4, 3), torch.rand(4, 3)))
    a, b = torch.rand(6, 3), torch.rand(6, 3)
    assert_close(traced(a, b), model(a, b), rtol=1e-5, atol=1e-5)


def test_every_public_operator_is_traced():
    public = {name for name in torch_ops.__all__ if hasattr(torch.ops.myops, name)}
    assert public <= set(FUNCTIONS)


def test_scripted_code_calls_the_operators():
    unit = torch.jit.CompilationUnit("def f(x, k):\n  return torch.ops.myops.box_cox(x, k)\n")
    assert_close(unit.f(tensor(9.0), tensor(0.5)), tensor(4.0))


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64, float])
def test_a_compiled_call_follows_a_changing_number(kind, compiler):
    def function(a, b, v):
        return (
            select(a > b, a, v),
            select(a > b, v, 0),
            lerp(a, b, v),
            updated(lambda a, b: lerp_(a, b, v))(a, b),
            updated(lambda a, b: foreach_lerp_([a], [b], v))(a, b),
            updated(lambda a, b: foreach_lerp_([a], [b], [v]))(a, b),
            torch_ops.box_cox(a, v, v),
            torch_ops.batch_box_cox(a, v, v),
            torch_ops.yeo_johnson(a, v),
        )

    compiled, (a, b) = torch.compile(function, fullgraph=True), torch.rand(2, 4, 3)
    for value in map(kind, (1.5, 2.5, 3, 1)):
        expected = function(a, b, np.asarray(value).item())
        assert_close(function(a, b, value), expected)
        assert_close(compiled(a, b, value), expected)
