"""The operators under torch.compile."""

import math

import pytest
import scipy.special
import torch
from helpers import assert_same_bits
from models import EveryOperator, ShapeFromData, rows
from sklearn.datasets import load_breast_cancer
from specs import assert_agrees, call, for_each_operator, myops
from torch import tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ops

pytestmark = pytest.mark.usefixtures("compiler")


def requiring_grad(arguments):
    def convert(t):
        return t.detach().requires_grad_(t.is_floating_point() or t.is_complex())

    return tree_map_only(torch.Tensor, convert, arguments)


@for_each_operator()
def test_opcheck(spec):
    # Transposed, sliced and expanded tensors are among these. opcheck cannot compare NaNs, or copy
    # an empty slice.
    for arguments in spec.samples(8, finite=True):
        if spec.op is myops.broadcast_args.default or all(
            t.numel() for t in tree_leaves(arguments) if torch.is_tensor(t)
        ):
            torch.library.opcheck(spec.op, arguments)
    if spec.differentiable:
        self, *rest = spec.samples(1, smooth=True)[0]
        self = self if spec.mutates else requiring_grad(self)
        torch.library.opcheck(spec.op, (self, *requiring_grad(rest)))


@pytest.mark.parametrize("op", [myops._box_cox_backward, myops._inv_box_cox_backward])
@pytest.mark.parametrize("mask", [[True, True, True], [False, True, False]])
def test_opcheck_of_the_backward_operators(op, mask):
    tensors = torch.rand(4, 3), torch.rand(3, 4).T, torch.rand(3), torch.rand(4, 1)
    torch.library.opcheck(op.default, (*requiring_grad(tensors), 1e-6, mask))


@for_each_operator(lambda spec: spec.op.overloadpacket is not myops.broadcast_args)
def test_inductor_keeps_values_dtypes_and_strides(spec):
    samples, references = spec.samples(6), spec.samples(6)
    compiled = torch.compile(lambda: [call(spec, s) for s in samples], fullgraph=True)
    for results, arguments in zip(compiled(), references, strict=True):
        assert_agrees(spec, results, spec.reference(*arguments))
        for result, eager in zip(results, call(spec, arguments), strict=True):
            assert result.numel() == 0 or all(
                a == b or n == 1
                for a, b, n in zip(result.stride(), eager.stride(), eager.shape, strict=True)
            )


@for_each_operator()
def test_errors_while_tracing(spec):
    for arguments, part in spec.errors:
        torch.compiler.reset()
        with pytest.raises(RuntimeError) as error:
            torch.compile(lambda *a: spec.op(*a), fullgraph=True, backend="aot_eager")(*arguments)
        assert part in str(error.value)


def loss_of(results):
    return sum(result.sin().sum() for result in results)


def test_one_graph_trains_at_every_batch_size(compiler):
    model = EveryOperator()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for count in (7, 2, 300):
        x = rows(count).requires_grad_()
        leaves = [x, *model.parameters()]
        results, expected = compiled(x), model(x)
        assert_close(results, expected)
        assert_close(
            torch.autograd.grad(loss_of(results), leaves),
            torch.autograd.grad(loss_of(expected), leaves),
            rtol=1e-4,
            atol=1e-4,
        )
    assert compiler["stats"]["unique_graphs"] == 1


def test_compiled_autograd(compiler):
    model, x = EveryOperator(), rows(9)
    expected = torch.autograd.grad(loss_of(model(x)), list(model.parameters()))
    for _ in range(2):
        model.zero_grad()
        loss = loss_of(model(x))
        backend = torch.compile(backend="aot_eager", fullgraph=True)
        with torch._dynamo.compiled_autograd._enable(backend):
            loss.backward()
        assert_close([p.grad for p in model.parameters()], expected)
    assert compiler["compiled_autograd"]["captures"] == 1


def test_func_transforms_compile():
    x, lambda1 = rows(4), torch.zeros(5)
    per_sample = torch.vmap(
        torch.func.grad(lambda k, row: torch_ops.box_cox(row, k).sum()), (None, 0)
    )
    compiled = torch.compile(per_sample, fullgraph=True, backend="aot_eager")
    assert_close(compiled(lambda1, x), x.log().square() / 2)


def test_a_shape_that_depends_on_data():
    compiled = torch.compile(ShapeFromData(), fullgraph=True, dynamic=True)
    x = torch.randn(3, 1, requires_grad=True)
    for a, b, shape in (([2, 1, 4], [3, 1], (2, 3, 4)), ([1, 3, 1], [1, 0], (1, 3, 0))):
        result = compiled(x, tensor(a), tensor(b))
        assert_close(result, x.expand(shape) * 2)
        expected = torch.full_like(x, 2 * shape[0] * shape[2])
        assert_close(torch.autograd.grad(result.sum(), x)[0], expected)
    with pytest.raises(RuntimeError, match="does not broadcast"):
        compiled(x, tensor([1, 5, 1]), tensor([1, 1]))


@pytest.mark.parametrize(
    "update",
    [
        lambda a, b, w: a.copy_(torch_ops.lerp(a, b, w)),
        torch_ops.lerp_,
        lambda a, b, w: torch_ops.foreach_lerp_([a], [b], w),
    ],
    ids=["lerp", "lerp_", "foreach_lerp_"],
)
def test_a_changing_weight_costs_at_most_two_compiles(update, compiler):
    state, end = torch.randn(40), torch.randn(40).bfloat16()
    compiled = torch.compile(lambda *a: update(*a), fullgraph=True)
    for weight in (0.001, 0.002, 0.7, 0.0, 1.0, 0.3):
        state.normal_()
        expected = torch.lerp(state, end.float(), weight)
        compiled(state, end, weight)
        assert_same_bits(state, expected)
    assert compiler["stats"]["unique_graphs"] <= 2


def test_an_in_place_update_that_overlaps_its_end():
    x = torch.randn(3, 200)
    expected = torch.lerp(x[:, 1:], x[:, :-1], 0.25)
    torch.compile(lambda x: torch_ops.lerp_(x[:, 1:], x[:, :-1], 0.25), fullgraph=True)(x)
    assert_close(x[:, 1:], expected)


def test_results_that_inductor_alone_gets_wrong():
    def function(x, a, b, weight, ends):
        return (
            torch_ops.box_cox(x, 1e-7),
            torch_ops.lerp(a, b, weight),
            torch_ops.lerp(a, b, 0.9990234375),
            torch_ops.lerp(*ends),
        )

    a, b = tensor([[512.0], [0.0]], dtype=torch.bfloat16)
    ends = tensor([[4, -math.inf, -2.5e38], [math.inf, 9, 3e38], [0, 1, 0.25]]).unbind()
    results = torch.compile(function, fullgraph=True)(tensor(5.0), a, b, tensor(0.9990234375), ends)
    half = tensor([0.5], dtype=torch.bfloat16)
    expected = tensor(1.6094381), half, half, tensor([4, 9, -1.125e38])
    assert_close(results, expected, rtol=2e-7, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_fused_select_rounds_its_branches(dtype):
    def function(mask, x, number, scalar, integers):
        results = [torch_ops.select(mask, x, y) for y in (number, scalar, integers)]
        return [result.float() for result in (*results, myops.select(mask, number, x))]

    compiled = torch.compile(function, fullgraph=True)
    mask, x = torch.arange(40) % 2 == 0, torch.rand(40).to(dtype)
    integers = torch.arange(40) ** 4 // 2
    ties = [1 + k * torch.finfo(dtype).eps / 2 for k in (1, 3)]
    for number in (0.5, 0.1, -1e9, 65519.0, 65520.0, 3.4e38, 3e-8, 1e-39, 0.0, *ties):
        arguments = mask, x, number, tensor(number), integers
        y = tensor(number).to(dtype)
        branches = (x, y), (x, y), (x, integers.to(dtype)), (y, x)
        expected = [torch.where(mask, *pair).float() for pair in branches]
        assert_close(compiled(*arguments), expected, rtol=0, atol=0)
        assert_close(function(*arguments), expected, rtol=0, atol=0)


def test_a_real_table_through_a_compiled_model():
    table = load_breast_cancer().data
    lambda1 = torch.linspace(-1, 1.9, 30, dtype=torch.float64).round(decimals=1)
    keep = table[:, 0] > 12

    def model(x, keep):
        y = torch_ops.box_cox(x, lambda1, 1)
        mean = torch_ops.broadcast_to(y.mean(0), x.shape)
        return torch_ops.select(keep, torch_ops.lerp(y, mean, 0.25), mean)

    expected = scipy.special.boxcox1p(table, lambda1.numpy())
    expected += (expected.mean(0) - expected) * (1 - 0.75 * keep[:, None])
    result = torch.compile(model, fullgraph=True)(tensor(table), tensor(keep))
    assert_close(result, tensor(expected), rtol=1e-11, atol=0)
