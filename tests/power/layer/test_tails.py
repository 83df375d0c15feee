"""The layers on values that the fit never saw."""

import mpmath
import pytest
import torch
from columns import awkward_table
from helpers import assert_same_bits
from plain_layer import PlainLayer
from sklearn.datasets import load_breast_cancer
from torch import tensor
from torch.testing import assert_close

from torch_ops.nn import BoxCox, YeoJohnson

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore:column .* merges")]

YEARS = [2004, 1948, 1996, 2001, 2010, 2010, 1979, 1998, 2008, 1990]


@pytest.fixture(params=[BoxCox, YeoJohnson])
def kind(request):
    return request.param


def both_signs():
    x = awkward_table(2000)
    return torch.cat([x, -x, x - x.nanmedian(0).values], 1)


def every_size(width):
    sizes = torch.logspace(-30, 38.5, 500)
    return torch.cat([-sizes.flip(0), torch.zeros(1), sizes])[:, None].repeat(1, width)


@pytest.mark.parametrize("training", [0, 0.2, -0.2, 3, -3, 40])
def test_the_whole_line_is_safe(kind, training):
    data = both_signs()
    layer = kind(data.shape[1]).fit(data)
    layer.lambda1.data += training
    x = every_size(data.shape[1]).requires_grad_()
    y = layer(x)
    assert y.half().isfinite().all()
    assert (y.diff(dim=0) >= -1e-6 * (1 + y[1:].abs())).all()
    assert all(g.isfinite().all() for g in torch.autograd.grad(y.sum(), [x, layer.lambda1]))
    transform = layer.as_transform()
    assert_close(transform(transform.inv(y)), y, rtol=1e-4, atol=1e-4)
    for dtype in (torch.float32, torch.float16):
        raw = layer.inverse(x.clamp(-6e4, 6e4).to(dtype))
        assert raw.isfinite().all()
        assert (raw[:, ~(data < 0).any(0)] >= 0).all()


def test_one_range_out_moves_the_output_by_at_most_four(kind):
    data = both_signs().double()
    data = data[:, data.nan_to_num().std(0) > 0]
    layer = kind(data.shape[1]).fit(data)
    low, high = data.nan_to_num(torch.inf).amin(0), data.nan_to_num(-torch.inf).amax(0)
    steps = layer(torch.stack([2 * low - high, low, high, 2 * high - low])).diff(dim=0)
    assert ((steps >= 0) & (steps <= 4 * steps[1])).all()


@pytest.mark.parametrize("share", [0.001, 0.02, 0.7])
def test_beside_a_sentinel_the_output_moves_at_most_twice_as_fast_as_at_the_end(kind, share):
    z = torch.randn(2000, 1, dtype=torch.float64)
    values = torch.cat([z.exp(), 1e4 * z.exp(), 50 + z, (3 * z).exp()], 1)
    data = torch.cat([values.where(torch.rand(2000, 1) > share, s) for s in (-1, -999, 1e6)], 1)
    data = torch.cat([data, -data], 1)
    layer = kind(24, dtype=torch.float64).fit(data)
    ends = torch.stack(data.aminmax(dim=0)).requires_grad_()
    (slopes,) = torch.autograd.grad(layer(ends).sum(), ends)
    extent, span = ends.diff(dim=0), layer(ends).diff(dim=0)
    moves = (layer(ends + extent * tensor([[-1], [1]])) - layer(ends)).abs()
    assert (moves <= 2 * slopes * extent + span / 2).all()


def test_the_curve_has_no_jump_and_is_undone(kind):
    data = torch.randn(300, 1, dtype=torch.float64).exp().repeat(1, 7) + 1
    layer = kind(7, dtype=torch.float64).fit(data)
    layer.lambda1.data = tensor([-2, -0.1, 0, 0.5, 1, 1.5, 4], dtype=torch.float64)
    y = torch.linspace(-40, 40, 20_000, dtype=torch.float64)[:, None].expand(-1, 7)
    transform = layer.as_transform()
    assert (transform.inv(y).diff(dim=0) > 0).all()
    assert_close(transform(transform.inv(y)), y)


@pytest.mark.parametrize("lambda1", [0, 1e-3, 0.3, 1])
def test_a_harmless_curve_stays_for_one_range(kind, lambda1):
    data = torch.randn(200).exp()
    x = data.max() + (data.max() - data.min()) * torch.linspace(-1, 1, 300)
    safe, bare = (kind(1, tails=tails).fit(data, bounds=(lambda1, lambda1)) for tails in (1, 0))
    assert_close(safe(x), bare(x))
    assert safe(x[-1:] * 1.01) != bare(x[-1:] * 1.01)


def plain_layers(layer):
    columns = torch.stack(layer._scaler()._tensors()).T.tolist()
    return [PlainLayer(entries, type(layer) is YeoJohnson) for entries in columns]


@mpmath.workprec(600)
def test_the_knots_follow_the_rules_and_stay_through_training(kind):
    data = both_signs().double()
    layer = kind(data.shape[1], dtype=torch.float64).fit(data)
    for plain in plain_layers(layer):
        extent = plain.high - plain.low
        for side, knot, _, _ in plain.tails():
            expected = min(side * plain.unlimited_knot(side), side * plain.ends(side)[0] + extent)
            assert abs(side * knot - expected) <= 1e-9 * extent
    # Past the knots, lambda moves the output only by what it moves the knots' own.
    far = layer.offset + layer.high_knot + tensor([[1.0], [9]]) * (layer.high - layer.low)
    rise = layer(far).diff(dim=0)
    layer.lambda1.data += 0.3
    assert_close(layer(far).diff(dim=0), rise)


def test_a_slip_gives_a_moderate_output(kind):
    counts = tensor([8, 112, 743, 1597, 400, 48, 21, 0, 1])  # of homes with 0 to 8 bedrooms
    layer = kind(1).fit(torch.arange(9.0).repeat_interleave(counts))
    assert (layer(tensor([8.0, 99, 9999])) < 50).all()


def test_a_clipped_layer_is_flat_beyond_the_data(kind):
    data = both_signs()
    fitted, free, layer = (kind(data.shape[1], clip=clip) for clip in (True, False, False))
    layer.load_state_dict(fitted.fit(data).state_dict())
    low, high = data.nan_to_num(torch.inf).amin(0), data.nan_to_num(-torch.inf).amax(0)
    x = every_size(data.shape[1]).requires_grad_()
    assert_close(layer(x), free.fit(data)(x.clamp(low, high)))
    (slopes,) = torch.autograd.grad(layer(x).sum(), x)
    raw, slack = layer.inverse(x), 1e-6 * (high - low + high.abs())
    assert (slopes[(x < low - slack) | (x > high + slack)] == 0).all()
    assert ((low - slack <= raw) & (raw <= high + slack)).all()
    assert_close(raw[[0, -1]], torch.stack([low, high]))
    assert all(g.isfinite().all() for g in torch.autograd.grad(raw.sum(), [x, layer.lambda1]))
    for each in (fitted, layer):
        with pytest.raises(ValueError, match="clips is no bijection"):
            each.as_transform()


@pytest.mark.parametrize("tails", [True, False])
def test_a_layer_clips_a_state_that_was_fitted_without_clipping(kind, tails):
    data = both_signs()
    fitted, layer = (kind(data.shape[1], clip=True) for _ in range(2))
    state = kind(data.shape[1], tails=tails).fit(data).state_dict()
    x, fitted = every_size(data.shape[1]), fitted.fit(data)
    assert_close(torch.func.functional_call(layer, state, x), fitted(x))
    layer.load_state_dict(state)
    assert_close((layer(x), layer.inverse(x)), (fitted(x), fitted.inverse(x)))


def test_clip_says_what_the_layer_does(kind):
    data, x, layer = torch.randn(500).exp(), tensor([1e9]), kind(1)
    assert not layer.fit(data).clip and layer(x) > 10
    layer.clip = True
    assert "clip=True" in repr(layer) and layer(x) == layer(data).max()
    layer.clip = False
    assert "clip" not in repr(layer) and layer(x) > 10
    layer.load_state_dict(kind(1, clip=True).fit(data).state_dict())
    assert layer.clip and "clip=True" in repr(layer)
    with pytest.raises(ValueError, match="fitted to clip"):
        layer.clip = False


@pytest.mark.parametrize("option", ["tails", "standardize"])
def test_clipping_needs_the_tails(kind, option):
    with pytest.raises(ValueError, match="clip=True needs"):
        kind(1, clip=True, **{option: False})


def test_tails_can_be_turned_off_after_the_fit(kind):
    data, x = torch.rand(200).reciprocal(), tensor([0.01, 0.1, 1e9])
    layer = kind(1, tails=False)
    layer.load_state_dict(kind(1).fit(data).state_dict())
    assert torch.equal(layer(x), kind(1, tails=False).fit(data)(x))


@pytest.mark.parametrize(
    ("data", "x"), [([700, 760, 700], 0), ([10, 11, 12, 13, 15, 18, 24, 60], 0), (YEARS, 9999)]
)
def test_small_columns(kind, data, x):
    layer = kind(1).fit(tensor(data))
    assert abs(layer(tensor([x])).item()) < 30
    assert 0 < layer.inverse(tensor([2.5])).item() < 3 * max(data)


def test_counts_come_back_as_no_less_than_zero(kind):
    layer = kind(1).fit(tensor([0, 0, 0, 10, 20, 20, 30, 50, 80, 130]))
    assert layer.inverse(tensor([-2.0])).item() == 0
    free = kind(1, nonnegative=False).fit(tensor([0, 0, 0, 10, 20, 20, 30, 50, 80, 130]))
    assert_close(free.inverse(free(tensor([-1.0, -30]))), tensor([-1.0, -30]), rtol=1e-4, atol=0)
    free.load_state_dict(layer.state_dict())
    assert free.inverse(tensor([-2.0])).item() < 0


def test_a_row_of_zeros(kind):
    assert kind(30).fit(load_breast_cancer().data)(torch.zeros(30)).abs().max() < 15


@pytest.mark.parametrize("width", [256, 300])
@pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
def test_a_neighbour_in_a_tail_changes_no_bit(kind, width):
    layer = kind(width).fit(torch.randn(30, width).exp() - int(kind is YeoJohnson))
    x = torch.randn(40, width).mul(1.5).exp() - 0.3
    x[3, ::7] = torch.nan
    for function in (layer, layer.inverse):
        result = function(x)
        assert_same_bits(function(x.T.contiguous().T), result)
        assert_same_bits(function(x[:, 5:6], torch.tensor([5])), result[:, 5:6])


@pytest.mark.parametrize("shape", [(300, 5, 7), (3, 5, 7), (2, 3, 96), (2, 3, 1000), (200, 3, 33)])
def test_features_in_any_dimension_give_the_same_bits(kind, shape):
    x = torch.randn(shape).mul(2).exp() - int(kind is YeoJohnson)
    first, last = kind(shape[1], dim=1).fit(x[:1]), kind(shape[1])
    last.load_state_dict(first.state_dict())

    def outcome(layer, x):
        y = layer(x.requires_grad_())
        return y, *torch.autograd.grad(y.sum(), [x, layer.lambda1])

    (y, by_x, by_lambda), expected = outcome(first, x), outcome(last, x.mT.contiguous())
    assert_same_bits(y.mT, expected[0])
    assert_same_bits(by_x.mT, expected[1])
    assert_close(by_lambda, expected[2])


def test_a_batch_of_lambdas_on_many_threads(kind):
    torch.set_num_threads(16)
    x = torch.rand(5, 4100) + 1
    layer, lambdas = kind(4100).fit(x), torch.rand(3, 4100)

    def output(lambda1):
        return torch.func.functional_call(layer, {"lambda1": lambda1}, x)

    assert_same_bits(torch.vmap(output)(lambdas), torch.stack([output(k) for k in lambdas]))


@pytest.mark.parametrize("share", [0.002, 0.02, 0.1, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("shape", "dim"), [((301, 67), -1), ((9, 5, 431), 1), ((20001, 1), -1)])
def test_an_output_in_a_tail_does_not_depend_on_how_many_there_are(kind, share, dtype, shape, dim):
    inside = torch.randn(shape).exp()
    layer = kind(shape[dim], dim=dim, nan=0).fit(inside)
    inside = inside.masked_fill(torch.rand(shape) < 0.05, torch.nan).to(dtype)
    outside, is_outside = (torch.randn(shape) * 1e6).to(dtype), torch.rand(shape) < share
    expected = torch.where(is_outside, layer(outside), layer(inside))
    assert torch.equal(layer(torch.where(is_outside, outside, inside)), expected)
