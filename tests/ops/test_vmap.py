import itertools

import pytest
import torch
from specs import assert_agrees, call, for_each_operator, myops
from torch import func, vmap
from torch.testing import assert_close

import torch_ops


@pytest.fixture(autouse=True)
def _no_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


@for_each_operator(lambda spec: spec.differentiable)
def test_any_subset_batched_at_any_dimension(spec):
    for seed, arguments in enumerate(spec.samples(25)):
        data = (
            arguments[:1]
            if spec.op.overloadpacket is myops.broadcast_to
            else arguments[: spec.varied]
        )
        choices = [
            (None, (seed + i) % (a.ndim + 1)) if torch.is_tensor(a) else (None,)
            for i, a in enumerate(data)
        ]
        for dims in itertools.product(*choices):
            if dims[0] is None and (spec.mutates or not any(d is not None for d in dims)):
                continue
            dims += (None,) * (len(arguments) - len(dims))
            other = [
                a if d is None else a.flatten().roll(1).view(a.shape)
                for a, d in zip(arguments, dims, strict=True)
            ]
            batched = [
                a if d is None else torch.stack([a, b], d)
                for a, b, d in zip(arguments, other, dims, strict=True)
            ]
            expected = torch.stack([spec.reference(*arguments), spec.reference(*other)])
            assert_agrees(spec, [vmap(spec.op, dims)(*batched)], expected)
            if spec.mutates:
                assert_agrees(
                    spec, [call(spec, batched, lambda *_: None)[0].movedim(dims[0], 0)], expected
                )


def test_foreach():
    def update(a, b, end):
        torch_ops.foreach_lerp_([a, b], [end, end[0]], 0.25)
        return a

    a, b, end = torch.randn(3, 4), torch.randn(4), torch.randn(3)
    expected = torch.lerp(a, end[:, None], 0.25), torch.lerp(b, end[0], 0.25)
    vmap(update, (1, 0, None))(a, b, end)
    assert_close((a, b), expected)


def test_per_sample_gradients_and_an_ensemble_of_lambdas():
    x, lambdas = torch.rand(6, 3) + 0.1, torch.tensor([[0.0, 1, -1], [0.5, 0, 2]])
    gradient = func.grad(lambda k, row: torch_ops.box_cox(row, k, 1.0).square().sum())
    expected = torch.stack([torch.stack([gradient(k, row) for row in x]) for k in lambdas])
    assert_close(vmap(vmap(gradient, (None, 0)), (0, None))(lambdas, x), expected)


def test_select_under_autocast():
    mask, x, y = torch.rand(4, 3) < 0.5, torch.randn(4, 3).bfloat16(), torch.randn(4, 3)
    with torch.autocast("cpu"):
        assert_close(vmap(torch_ops.select)(mask, x, y), torch.where(mask, x, y))


def test_errors():
    shapes, x = torch.ones(2, 1, dtype=torch.int64), torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="broadcast_to: vmap over a shape tensor"):
        vmap(torch_ops.broadcast_to)(x, shapes)
    with pytest.raises(RuntimeError, match="broadcast_args: vmap over a shape tensor"):
        vmap(torch_ops.broadcast_args, (0, None))(shapes, shapes[0])
    with pytest.raises(RuntimeError, match="self must be batched"):
        vmap(torch_ops.lerp_, (None, 0, None))(x[0], x, 0.5)
    with pytest.raises(RuntimeError, match=r"lambda1 of shape \[2, 3\] does not broadcast"):
        vmap(torch_ops.box_cox, (0, None))(x, x)
