"""Random arguments for each operator, drawn from a Source."""

import math

import torch
from source import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS

NON_FINITE = (math.nan, math.inf, -math.inf)


def sizes(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype)


def lerp(source, number=False, in_place=False):
    shape, dtypes = source.shape(), source.one_of(FLOATS, FLOATS, FLOATS + COMPLEX)
    dtype = source.dtype(dtypes)
    others = FLOATS if in_place and not dtype.is_complex else dtypes
    own = shape if in_place else source.one_of(shape, source.within(shape))
    self = source.tensor(own, dtype, specials=[math.nan], writable=in_place)
    end = source.tensor(source.within(shape), source.one_of(dtype, source.dtype(others)))
    if number:
        return (
            self,
            end,
            source.one_of(0.3, 0.75, -1.5, 2, *([0.25 - 1j] if dtype.is_complex else [])),
        )
    weight_dtype = source.one_of(dtype, source.dtype(others))
    return self, end, source.tensor(source.within(shape), weight_dtype, 0.01, 0.99)


def foreach(source):
    shapes = [source.shape() for _ in range(source.one_of(1, 2, 5))]
    self = [source.tensor(shape, source.dtype(FLOATS), writable=True) for shape in shapes]
    return self, [source.tensor(shape, source.dtype(FLOATS)) for shape in shapes], 0.125


def transform(source, low, high, specials):
    shape = source.shape()
    dtype = source.dtype(FLOATS + FLOATS + INTEGERS)
    self = source.tensor(shape, dtype, low, high, specials=[] if source.smooth else specials)
    lambda1 = source.tensor(source.within(shape), source.dtype(FLOATS), -0.9, 0.9, specials=[0])
    lambda2 = source.tensor(source.within(shape), source.dtype([*FLOATS, torch.int64]), 0, 3)
    return (self, lambda1, lambda2)[: source.one_of(3, 3, 2)]


def yeo_johnson(source, size):
    self, lambda1, *_ = transform(source, -size, size, [0, 7, *NON_FINITE])
    return self, lambda1 if source.one_of(True, False) else 2 - lambda1


def layer(source):
    """A state like a fitted one, and values in the data's range and in both tails."""
    shape, dtype = (
        [source.one_of(2, 3), source.one_of(2, 3, *[23] * (not source.smooth))],
        source.dtype(FLOATS[:2]),
    )
    is_yeo_johnson, inverse = source.one_of(False, True), source.one_of(False, True)
    tails = source.one_of(True, True, False)
    # Rows of (offset, scale, lambda2, floor, low, high, anchor, low_knot, high_knot).
    kinds = [
        (0, 2, 0, 1e-6, 0.5, 4, 0, 0.3, 6),
        (-1, 2, 0.25, -0.2, 0, 3, 0, -0.2, 5),
        (2, 2, 1, -0.99, -0.5, 1, 0, -0.8, 2.5),
    ]
    if is_yeo_johnson:
        kinds = [
            (0, 1, 1, -0.99, -2, 3, 0, -4, 5),
            (0, 2, 0.5, -0.49, 0, 4, 1, -3, 7),
            (-1, 2, 1, -0.99, -1, 0.5, -1, -2, 2),
        ]
    rows = [source.one_of(*kinds) for _ in range(shape[1])]
    offset, scale, shift, floor, low, high, *placement = torch.tensor(rows, dtype=dtype).T
    lambda1 = source.tensor(shape[1:], dtype, *((-1, 3) if tails else (0.1, 1)))
    mean, std, span, nonnegative = (
        source.tensor(shape[1:], dtype, *ends)
        for ends in ((-0.2, 0.2), (0.9, 1.5), (6, 9), (-1, 1))
    )
    size = 9 if tails and not inverse else 3 if tails else 0.5
    x = source.tensor(shape, dtype, -size, size, specials=[math.nan])
    x = x + 2 * (not tails and not inverse)
    has_tails, damping = torch.full_like(low, tails), torch.ones_like(low)
    state = lambda1, offset, scale, shift, floor, mean, std, low, high, span, has_tails
    standardize, nan = source.one_of(True, True, False), source.one_of(None, 0.5)
    # These are values of `Tails`. A window's have no derivative by lambda1, and so are not smooth.
    choices = [1, 1, 2] if source.smooth else [1, 1, 2, 3]
    shape_of_tails, cuts_at_zero = (
        source.one_of(*(choices if tails else [0, 1])),
        source.one_of(True, True, False),
    )
    options = int(is_yeo_johnson), standardize, shape_of_tails, cuts_at_zero, None, None, None
    options += int(inverse), nan, None
    is_clipped = torch.full_like(low, source.one_of(False, False, True))
    return x, *state, (nonnegative > 0).to(dtype), damping, *placement, is_clipped, *options


def batch_box_cox(source):
    shape = source.shape(least_rank=1)
    layout = source.one_of(shape[1:], [math.prod(shape[1:])])
    lambdas = (source.tensor(layout, source.dtype(FLOATS), 0, 2, specials=[0]) for _ in range(2))
    return source.tensor(shape, source.dtype(FLOATS), 0.1, 5), *lambdas


def select(source):
    shape, dtype = source.shape(), source.dtype(ALL_DTYPES)
    promotes = dtype in FLOATS and source.one_of(False, False, True)
    other = source.dtype(FLOATS + INTEGERS) if promotes else dtype
    # A mask on the leading dimensions, or one that enlarges the result.
    enlarges = source.one_of(False, False, True)
    leading = shape if enlarges else source.one_of(shape, source.within(shape[::-1])[::-1])
    x = source.tensor(source.within(shape) if enlarges else shape, dtype, specials=NON_FINITE)
    y = source.tensor(source.within(shape), other, specials=NON_FINITE)
    return source.tensor(leading, torch.bool), *source.one_of((x, y), (y, x))


def where(source):
    """Any argument may have the fewest dimensions."""
    _, x, y = select(source)
    shape = torch.broadcast_shapes(x.shape, y.shape)
    own = source.one_of(source.within(shape), source.within(shape), [2, *shape])
    return source.tensor(own, torch.bool), x, y


def where_with_numbers(source, *places):
    _, x, y = select_with_numbers(source, *places)
    shape = next((t.shape for t in (x, y) if torch.is_tensor(t)), source.shape())
    return source.tensor(source.within(shape), torch.bool), x, y


def broadcast_to(source, as_tensor=False):
    shape = source.shape()
    self = source.tensor(source.within(shape), source.dtype(ALL_DTYPES), specials=NON_FINITE)
    return self, sizes(
        *shape, dtype=source.one_of(torch.int64, torch.int32)
    ) if as_tensor else shape


def with_numbers(arguments, source, *places):
    """A transform's arguments, with a number for the lambda at each of the places."""
    numbers = {1: source.one_of(0, 0.0, 1e-7, 0.5, -0.3), 2: source.one_of(0, 1, 0.7)}
    length = max(len(arguments), max(places) + 1)
    return tuple(numbers[i] if i in places else arguments[i] for i in range(length))


def select_with_numbers(source, *places):
    """The mask has the result's shape, or that of its leading dimensions."""
    shape = source.shape()
    leading = source.one_of(shape, shape[:1])
    tensor = source.tensor(shape, source.dtype(FLOATS + INTEGERS), specials=NON_FINITE)
    numbers = [0, 3, True, 0.1] + [-math.inf] * (not source.finite)
    x, y = (source.one_of(*numbers) if i in places else tensor for i in (1, 2))
    return source.tensor(leading, torch.bool), x, y


def broadcast_args_with_lists(source, *places):
    return tuple(t.tolist() if i in places else t for i, t in enumerate(broadcast_args(source)))


def broadcast_args(source):
    shape, dtype = source.shape(), source.one_of(torch.int64, torch.int32)
    return tuple(sizes(*source.within(shape), dtype=dtype) for _ in range(2))
