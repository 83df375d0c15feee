"""Every positive float32, and many float64 inputs, on each instruction set."""

import math
import os
import sys

import exact
import numpy as np
import pytest
import torch
from accuracy_inputs import INPUTS, unclamped
from helpers import ROOT, instruction_sets, run

import torch_ops  # noqa: F401

# (lambda1, lambda2)
SETTINGS = [(0, 0), (1e-40, 1), (1e-7, 0), (0.01, 0.3), (0.27, 1), (-0.53, 0), (1.06, 0)]
SETTINGS += [(-1.7, 1), (3.3, 0), (-13.1, 0), (53, 1), (-100, 0)]
CHUNK = 2**15
# Beyond e^±200 a float32 result has long since overflowed or settled, and NumPy turns slow.
FAR = 200


# The references are NumPy's, which stays vectorized while torch is held to the baseline.
def box_cox(x, lambda1, shift):
    u = np.log1p(x) if shift == 1 else np.log(x + shift)
    return np.expm1(np.clip(u * lambda1, -FAR, FAR)) / lambda1 if lambda1 else u


def inv_box_cox(y, lambda1, shift, beyond=math.nan):
    """`beyond` is the result for a y outside the transform's range."""
    z = y * lambda1
    if z.max() < -1:  # spares NumPy a chunk of slow NaNs
        return np.full_like(y, beyond)
    v = np.clip(np.log1p(z) / lambda1 if lambda1 else y, -FAR, FAR)
    x = np.expm1(v) if shift == 1 else np.exp(v) - shift
    x[z < -1] = beyond
    return x


# Only the side below 0, since the other is Box-Cox with a shift of 1.
def yeo_johnson(x, lambda1, _):
    return box_cox(x, 2 - lambda1, 1)


def inv_yeo_johnson(y, lambda1, _):
    return inv_box_cox(y, 2 - lambda1, 1, beyond=math.inf)


def ulp_errors(result, expected, at_least):
    """In float32. An overflow counts as 2^128, and a NaN must be one in both."""
    if not np.isfinite(result).all():
        result = np.clip(result, -(2.0**128), 2.0**128, dtype=np.float64)
        expected = np.clip(expected, -(2.0**128), 2.0**128)
        result[np.isnan(result)], expected[np.isnan(expected)] = -(2.0**140), -(2.0**140)
    size = np.clip(abs(expected), max(at_least, 2.0**-126), 2.0**127)
    binade = (size.view(np.int64) & -(2**52)).view(np.float64)
    return abs(result - expected) / binade * 2**23


def sweep_float32(reference, stride):
    function, worst = unclamped(reference.__name__), (0.0,)
    is_mirrored = reference in (yeo_johnson, inv_yeo_johnson)
    for setting in SETTINGS:
        lambda1, shift = torch.tensor(setting, dtype=torch.float32)
        at_least = shift.item() if reference is inv_box_cox and shift != 1 else 0
        # The inverse takes negative input as well; beyond these it is flat or NaN.
        ranges = [(0, 0x7F800000), *[(-0x50000000, -0x3D000000)] * (reference is inv_box_cox)]
        for low, high in ranges:
            for start in range(low, high, CHUNK * stride):
                end = min(high, start + CHUNK * stride)
                x = np.arange(start, end, stride, dtype=np.int32).view(np.float32)
                if is_mirrored:
                    result = -function(torch.from_numpy(-x), lambda1).numpy()
                else:
                    result = function(torch.from_numpy(x), lambda1, shift or None).numpy()
                expected = reference(x.astype(np.float64), lambda1.item(), shift.item())
                if np.array_equal(result, expected.astype(np.float32)):
                    continue  # within half a ULP
                errors = ulp_errors(result, expected, at_least)
                error = np.nan_to_num(errors.max(), nan=math.inf)
                if error > worst[0]:
                    worst = error, [x[errors.argmax()].item(), *setting]
    return worst


def sample(name, dtype, count):
    worst = []
    for arguments in INPUTS[name](dtype, count).values():
        for shift in [[torch.zeros(())], [torch.ones(())]] if name == "inv_box_cox" else [[]]:
            result = unclamped(name)(*arguments, *shift)
            worst.append(exact.worst_ulp(result, getattr(exact, name), *arguments, *shift))
    return max(worst)


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_within_4_ulp(instruction_set, name):
    env = {
        "ATEN_CPU_CAPABILITY": instruction_set.lower(),
        "PYTHONPATH": str(ROOT / "tests" / "support"),
    }
    lines = run([sys.executable, __file__, name], env=env, timeout=None).splitlines()
    print(f"\n{name} on {instruction_set}", *lines, sep="\n  ")
    assert len(lines) == 3
    assert all(float(line.split()[0]) <= 4 for line in lines)


if __name__ == "__main__":
    torch.manual_seed(0)
    np.seterr(all="ignore")
    torch.set_num_threads(1)  # the tests run side by side
    name, stride = sys.argv[1], int(os.environ.get("SWEEP_STRIDE", 1))
    print("{:.2f} ULP for float32 in turn, at {}".format(*sweep_float32(globals()[name], stride)))
    for dtype in (torch.float32, torch.float64):
        print("{1:.2f} ULP for random {0}, at {2}".format(dtype, *sample(name, dtype, 20_000)))
