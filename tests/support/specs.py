"""Samples, a reference and errors for each operator. The generic tests run over all of them."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import exact
import numpy as np
import pytest
import scipy.special
import torch
from plain_layer import PlainLayer
from source import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, Source

myops = torch.ops.myops
NON_FINITE = (math.nan, math.inf, -math.inf)


@dataclass
class Spec:
    op: Callable
    sample: Callable  # Source -> arguments
    reference: Callable  # independent of the package
    errors: list = field(default_factory=list)  # (arguments, part of the message)
    copies: bool = False  # its results are bit for bit those of the reference
    differentiable: bool = True
    varied: int = 3  # the leading arguments to differentiate by and to batch

    def __post_init__(self):
        self.mutates = self.op._schema.is_mutable

    def samples(self, count, **options):
        return [self.sample(Source(random.Random(seed), **options)) for seed in range(count)]


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def sizes(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype)


def rounded(value, dtype):
    """As an operator with a result of `dtype` reads the value, but held in double precision."""
    compute = torch.promote_types(dtype, torch.float32)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.as_tensor(value, dtype=wide).to(compute).to(wide)


def lerp_sample(source, number=False, in_place=False):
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


def lerp_reference(self, end, weight, dtype=None):
    tensors = [t for t in (self, end, weight) if isinstance(t, torch.Tensor)]
    # What torch promotes to, apart from complex32.
    real = [torch.ones([1] * t.ndim, dtype=t.dtype.to_real()) for t in tensors]
    promoted = torch.addcmul(real[0], real[1], real[-1]).dtype
    if isinstance(weight, complex) or any(t.is_complex() for t in tensors):
        promoted = torch.promote_types(promoted, torch.complex64)
    a, b, w = (rounded(value, promoted) for value in (self, end, weight))
    return (a + w * (b - a)).to(dtype or promoted)


def lerp_inplace_reference(self, end, weight):
    return lerp_reference(self, end, weight, self.dtype)


def foreach_sample(source):
    shapes = [source.shape() for _ in range(source.one_of(1, 2, 5))]
    self = [source.tensor(shape, source.dtype(FLOATS), writable=True) for shape in shapes]
    return self, [source.tensor(shape, source.dtype(FLOATS)) for shape in shapes], 0.125


def transform_sample(source, low, high, specials):
    shape = source.shape()
    dtype = source.dtype(FLOATS + FLOATS + INTEGERS)
    self = source.tensor(shape, dtype, low, high, specials=[] if source.smooth else specials)
    lambda1 = source.tensor(source.within(shape), source.dtype(FLOATS), -0.9, 0.9, specials=[0])
    lambda2 = source.tensor(source.within(shape), source.dtype([*FLOATS, torch.int64]), 0, 3)
    return (self, lambda1, lambda2)[: source.one_of(3, 3, 2)]


def transform_reference(formula):
    def reference(self, lambda1, lambda2=0.0):
        dtype = self.dtype if self.is_floating_point() else torch.float32
        read = torch.float64 if self.dtype in (torch.int32, torch.int64) else dtype
        arrays = (rounded(t, read).numpy() for t in (self, lambda1, lambda2))
        with np.errstate(all="ignore"):
            return torch.as_tensor(formula(*arrays, rounded(1e-6, read).item())).to(dtype)

    return reference


@transform_reference
def box_cox_reference(x, lambda1, lambda2, eps):
    t = np.maximum(x + lambda2, eps)
    return np.where((t == np.inf) & (lambda1 == 0), np.inf, scipy.special.boxcox(t, lambda1))


@transform_reference
def inv_box_cox_reference(y, lambda1, lambda2, eps):
    t = np.where(lambda1 == 0, np.exp(y), np.exp(np.log1p(np.maximum(lambda1 * y, -1)) / lambda1))
    return np.maximum(t, eps) - lambda2


def yeo_johnson_sample(source, size):
    self, lambda1, *_ = transform_sample(source, -size, size, [0, 7, *NON_FINITE])
    return self, lambda1 if source.one_of(True, False) else 2 - lambda1


@transform_reference
def yeo_johnson_reference(x, lambda1, *_):
    return np.sign(x) * scipy.special.boxcox1p(abs(x), np.where(x < 0, 2 - lambda1, lambda1))


@transform_reference
def inv_yeo_johnson_reference(y, lambda1, *_):
    power = np.where(y < 0, 2 - lambda1, lambda1)
    log = np.where(power == 0, abs(y), np.log1p(np.maximum(power * abs(y), -1)) / power)
    return np.sign(y) * np.expm1(log)


def layer_sample(source):
    """A state like a fitted one, and values in the data's range and in both tails."""
    shape, dtype = (
        [source.one_of(2, 3), source.one_of(2, 3, *[23] * (not source.smooth))],
        source.dtype(FLOATS[:2]),
    )
    is_yeo_johnson, inverse = source.one_of(False, True), source.one_of(False, True)
    tails = source.one_of(True, True, False)
    # Rows of (offset, scale, lambda2, floor, low, high).
    kinds = [(0, 2, 0, 1e-6, 0.5, 4), (-1, 2, 0.25, -0.2, 0, 3), (2, 2, 1, -0.99, -0.5, 1)]
    if is_yeo_johnson:
        kinds = [(0, 1, 1, -0.99, -2, 3), (0, 2, 0.5, -0.49, 0, 4), (-1, 2, -1, -0.99, -1, 0.5)]
    rows = [source.one_of(*kinds) for _ in range(shape[1])]
    offset, scale, shift, floor, low, high = torch.tensor(rows, dtype=dtype).T
    lambda1 = source.tensor(shape[1:], dtype, *((-1, 3) if tails else (0.1, 1)))
    mean, std, span, nonnegative = (
        source.tensor(shape[1:], dtype, *ends)
        for ends in ((-0.2, 0.2), (0.9, 1.5), (6, 9), (-1, 1))
    )
    size = 9 if tails and not inverse else 3 if tails else 0.5
    x = source.tensor(shape, dtype, -size, size, specials=[math.nan])
    state = lambda1, offset, scale, shift, floor, mean, std, low, high, span, nonnegative > 0
    return (
        x + 2 * (not tails and not inverse),
        *state,
        is_yeo_johnson,
        inverse,
        tails,
        source.one_of(None, 0.5),
    )


def layer_reference(*arguments):
    *tensors, is_yeo_johnson, inverse, tails, nan = arguments

    def one(x, *state):
        if math.isnan(x):
            return x if inverse or nan is None else nan
        layer = PlainLayer(state, is_yeo_johnson, tails)
        return float((layer.inverse if inverse else layer.forward)(x))

    values = exact.evaluate(one, *tensors)
    return torch.tensor(values, dtype=tensors[0].dtype).view(tensors[0].shape)


def batch_box_cox_sample(source):
    shape = source.shape(least_rank=1)
    layout = source.one_of(shape[1:], [math.prod(shape[1:])])
    lambdas = (source.tensor(layout, source.dtype(FLOATS), 0, 2, specials=[0]) for _ in range(2))
    return source.tensor(shape, source.dtype(FLOATS), 0.1, 5), *lambdas


def select_sample(source):
    shape, dtype = source.shape(), source.dtype(ALL_DTYPES)
    promotes = dtype in FLOATS and source.one_of(False, False, True)
    other = source.dtype(FLOATS + INTEGERS) if promotes else dtype
    # A mask on the leading dimensions, or one that enlarges the result.
    enlarges = source.one_of(False, False, True)
    leading = shape if enlarges else source.one_of(shape, source.within(shape[::-1])[::-1])
    x = source.tensor(source.within(shape) if enlarges else shape, dtype, specials=NON_FINITE)
    y = source.tensor(source.within(shape), other, specials=NON_FINITE)
    return source.tensor(leading, torch.bool), *source.one_of((x, y), (y, x))


def as_numpy(tensor):
    tensor = tensor.resolve_conj()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def select_reference(condition, x, y):
    if x.dtype != y.dtype:
        x, y = x.to(torch.result_type(x, y)), y.to(torch.result_type(x, y))
    aligned = condition.numpy()[(..., *[None] * (max(x.ndim, y.ndim) - condition.ndim))]
    return torch.tensor(np.where(aligned, as_numpy(x), as_numpy(y))).view(x.dtype)


def broadcast_to_sample(source, as_tensor=False):
    shape = source.shape()
    self = source.tensor(source.within(shape), source.dtype(ALL_DTYPES), specials=NON_FINITE)
    return self, sizes(
        *shape, dtype=source.one_of(torch.int64, torch.int32)
    ) if as_tensor else shape


def broadcast_to_reference(self, shape):
    return torch.tensor(np.broadcast_to(as_numpy(self), [int(n) for n in shape])).view(self.dtype)


def broadcast_args_sample(source):
    shape, dtype = source.shape(), source.one_of(torch.int64, torch.int32)
    return tuple(sizes(*source.within(shape), dtype=dtype) for _ in range(2))


def broadcast_args_reference(a, b):
    return sizes(*np.broadcast_shapes(a.tolist(), b.tolist()), dtype=a.dtype)


def lerp_errors(weight):
    return [
        (
            (ones(2, dtype=torch.int64), ones(2), weight),
            "self must be floating or complex, got torch.int64",
        ),
        (
            (ones(2), ones(2, dtype=torch.bool), weight),
            "end must be floating or complex, got torch.bool",
        ),
        ((ones(2), ones(3), weight), "end of shape [3]"),
    ]


def lerp_inplace_errors(weight):
    return [
        *lerp_errors(weight),
        (
            (ones(3), ones(2, 3), weight),
            "end of shape [2, 3] does not broadcast to self's shape [3]",
        ),
        ((ones(1).expand(3), ones(3), weight), "may overlap itself"),
        ((ones(5).unfold(0, 3, 1), ones(3), weight), "may overlap itself"),
        (
            (ones(2), ones(2, dtype=torch.complex64), weight),
            "cannot hold a result of dtype torch.complex64",
        ),
    ]


TRANSFORM_ERRORS = [
    ((ones(2, dtype=torch.complex64), ones()), "self must have a real dtype, got torch.complex64"),
    ((ones(2), ones(dtype=torch.complex64)), "lambda1 must have a real dtype"),
    ((ones(3), ones(2, 3)), "lambda1 of shape [2, 3] does not broadcast to self's shape [3]"),
    ((ones(2, 3), ones(3), ones(2)), "lambda2 of shape [2] does not broadcast"),
]

LAYER_OPTIONS = False, False, True, None

SPECS = [
    Spec(
        myops.lerp.default,
        lerp_sample,
        lerp_reference,
        [*lerp_errors(ones()), ((ones(2), ones(2), ones(3)), "weight of shape [3]")],
    ),
    Spec(
        myops.lerp.Scalar, lambda s: lerp_sample(s, number=True), lerp_reference, lerp_errors(0.5)
    ),
    Spec(
        myops.lerp_.default,
        lambda s: lerp_sample(s, in_place=True),
        lerp_inplace_reference,
        [*lerp_inplace_errors(ones()), ((ones(2), ones(2), ones(1, 2)), "weight of shape [1, 2]")],
    ),
    Spec(
        myops.lerp_.Scalar,
        lambda s: lerp_sample(s, number=True, in_place=True),
        lerp_inplace_reference,
        lerp_inplace_errors(0.5),
    ),
    Spec(
        myops.foreach_lerp_.default,
        foreach_sample,
        lambda self, end, w: [
            lerp_inplace_reference(*pair, w) for pair in zip(self, end, strict=True)
        ],
        [
            (([ones(2)], [ones(2), ones(2)], 0.5), "one length, got 1 and 2"),
            (
                ([ones(2), ones(3)], [ones(2), ones(1)], 0.5),
                "(pair 1): self and end must be of one shape",
            ),
            (([ones(2), ones(2)], [ones(2), ones(2, dtype=torch.int32)], 0.5), "got torch.int32"),
            (([ones(2), ones(1).expand(2)], [ones(2), ones(2)], 0.5), "may overlap itself"),
        ],
        differentiable=False,
    ),
    Spec(
        myops.box_cox.default,
        lambda s: transform_sample(s, 0.1, 9, [0, -5, *NON_FINITE]),
        box_cox_reference,
        TRANSFORM_ERRORS,
    ),
    Spec(
        myops.inv_box_cox.default,
        lambda s: transform_sample(s, -1, 1, [0, -7, *NON_FINITE]),
        inv_box_cox_reference,
        TRANSFORM_ERRORS,
    ),
    Spec(
        myops.yeo_johnson.default,
        lambda s: yeo_johnson_sample(s, 3),
        yeo_johnson_reference,
        TRANSFORM_ERRORS[:3],
    ),
    Spec(
        myops.inv_yeo_johnson.default,
        lambda s: yeo_johnson_sample(s, 0.9),
        inv_yeo_johnson_reference,
        TRANSFORM_ERRORS[:3],
    ),
    Spec(
        myops._power_layer.default,
        layer_sample,
        layer_reference,
        [
            ((*[ones(2)] * 7, ones(3), *[ones(2)] * 4, *LAYER_OPTIONS), "std of shape [3]"),
            ((ones(2), sizes(1), *[ones(2)] * 10, *LAYER_OPTIONS), "lambda1 must be floating"),
        ],
        varied=2,
    ),
    Spec(
        myops.batch_box_cox.default,
        batch_box_cox_sample,
        lambda x, a, b: box_cox_reference(x, a.reshape(x.shape[1:]), b.reshape(x.shape[1:])),
        [
            ((ones(), ones(1), ones(1)), "data must have a batch dimension"),
            ((ones(2, 3), ones(2), ones(3)), "lambda1 of shape [2] must have one element for each"),
            ((ones(2, 3), ones(3), ones(1)), "lambda2 of shape [1]"),
            ((ones(2, dtype=torch.complex64), ones(1), ones(1)), "data must have a real dtype"),
        ],
    ),
    Spec(
        myops.select.default,
        select_sample,
        select_reference,
        [
            ((ones(2), ones(2), ones(2)), "got torch.float32; pass condition != 0"),
            ((ones(2) > 0, ones(2), ones(3)), "x of shape [2] and y of shape [3]"),
            ((ones(2, 3) > 0, ones(2), ones(2)), "condition of shape [2, 3]"),
            ((ones(2) > 0, ones(1, 3), ones(3)), "condition of shape [2]"),
            (
                (ones(3) > 0, ones(4, 2, 3), ones()),
                "trailing dimensions, so pass condition[None, None]",
            ),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_to.default,
        broadcast_to_sample,
        broadcast_to_reference,
        [
            ((ones(2, 3), [3]), "self of shape [2, 3] does not broadcast to shape [3]"),
            ((ones(3), [2, 1]), "does not broadcast to shape [2, 1]"),
            ((ones(3), [-1, 3]), "shape [-1, 3]"),
            ((ones(1), [-2]), "shape [-2]"),
            ((ones(1), [2**40, 2**40]), "byte count overflows"),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_to.Tensor,
        lambda s: broadcast_to_sample(s, as_tensor=True),
        broadcast_to_reference,
        [
            ((ones(1), ones(2)), "shape must be int32 or int64, got torch.float32"),
            ((ones(1), sizes(2, 2)[None]), "shape must be 1-D, got shape [1, 2]"),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_args.default,
        broadcast_args_sample,
        broadcast_args_reference,
        [
            ((sizes(1), sizes(1, dtype=torch.int32)), "must share a dtype"),
            ((ones(1), ones(1)), "shape1 must be int32 or int64"),
            ((sizes(1), sizes(1)[0]), "shape2 must be 1-D, got shape []"),
        ],
        copies=True,
        differentiable=False,
    ),
]


def for_each_operator(keep=lambda spec: True):
    return pytest.mark.parametrize("spec", list(filter(keep, SPECS)), ids=lambda t: t.op.__name__)


def call(spec, arguments, op=None):
    """The results as a list, also those of an operator that writes to its first argument."""
    result = (op or spec.op)(*arguments)
    result = arguments[0] if spec.mutates else result
    return result if isinstance(result, list) else [result]


def assert_agrees(spec, results, expected):
    for result, wanted in zip(
        results, expected if isinstance(expected, list) else [expected], strict=True
    ):
        eps = 0 if spec.copies else torch.finfo(wanted.dtype).eps
        # The references round too, and an absolute term allows for cancellation.
        ulps = 1 if wanted.itemsize == 2 else 24
        torch.testing.assert_close(result, wanted, rtol=ulps * eps, atol=ulps * eps, equal_nan=True)
