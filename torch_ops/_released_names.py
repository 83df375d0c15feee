"""The private modules that pickles of 0.1.0 and 0.2.0 name, and where their contents are now."""

import sys

from ._fit import windows
from ._layer import bijections, forecast, kind, scaler
from ._profile import released as profile

sys.modules.update(
    {
        "torch_ops._forecast": forecast,
        "torch_ops._profile.columns": profile,
        "torch_ops._profile.transforms": profile,
        "torch_ops._support.bijections": bijections,
        "torch_ops._support.kind": kind,
        "torch_ops.nn._forecast": forecast,
        "torch_ops.nn._scaler": scaler,
        "torch_ops.nn._windows": windows,
    }
)
