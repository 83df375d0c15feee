"""Every public function and layer means the same under each tracer."""

import numpy as np
import pytest
import torch
from specs import NUMBER_SPECS, call, for_each_operator
from torch import tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_unflatten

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


# What the specs' samples lack: sizes that change, keywords, and the functions' lists of weights.
FUNCTIONS = {
    "a size as a number": lambda a, b: lerp(a, b, 1 / a.shape[1]) + select(a > b, 1, b),
    "eps": lambda a, b: torch_ops.box_cox(a, 0.5, eps=None) + torch_ops.batch_box_cox(a, 0.5, b[0]),
    "lerp_ stochastic": stochastic(lambda a, b: lerp_(a, b, 1, stochastic=True)),
    "foreach_lerp_ tied": updated(lambda a, b: foreach_lerp_([a, a], [b, b], b.mean())),
    "foreach_lerp_ list": updated(
        lambda a, b: foreach_lerp_([a[0], a[1]], [b[1], b[0]], [b[0], 1])
    ),
    "foreach_lerp_ stochastic": stochastic(
        lambda a, b: foreach_lerp_([a], [b], 1, stochastic=True)
    ),
    "sizes": lambda a, b: sum(
        each.broadcast_to(a[0], each.broadcast_args(b.shape, [2, 1, 1]))
        for each in (torch_ops, torch.ops.myops)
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
    shapes = [{0: torch.export.Dim.AUTO}] * 2 if torch.is_tensor(arguments[0]) else None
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


@for_each_operator(lambda spec: spec not in NUMBER_SPECS and "::_" not in spec.op.name())
@pytest.mark.parametrize("tracer", TRACERS)
def test_each_function_follows_new_values(tracer, spec, compiler):
    function = getattr(torch_ops, spec.op.overloadpacket.__name__)
    leaves, structure = tree_flatten(spec.samples(1, smooth=True)[0])
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]

    class Call(torch.nn.Module):
        def forward(self, inputs):
            copies = (inputs[i].clone() for i in range(len(tensors)))
            arguments = [next(copies) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            return call(spec, tree_unflatten(arguments, structure), function)[0]

    others = [t * 0.5 if t.is_floating_point() else t for t in tensors]
    traced = TRACERS[tracer](Call(), (others,))
    assert_close(traced(tensors), Call()(tensors), rtol=1e-5, atol=1e-5)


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
