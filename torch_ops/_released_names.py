"""The private modules that pickles of 0.1.0 and 0.2.0 name, and where their contents are now."""

import sys
from typing import Any

from torch import Tensor

from ._fit import windows
from ._layer import bijections, kind, scaler
from ._layer.state import ENTRIES
from ._layer.stored import upgraded
from ._layer.transform import ScalerTransform as ScalerTransform
from ._profile import released as profile
from .nn._layers import LayerTransform as LayerTransform
from .nn._lining_up import apply_scaler


def _scaler_of(*fields: Any) -> scaler.Scaler:
    *tensors, kind, standardize = fields
    entries = dict(zip(ENTRIES, tensors, strict=False))
    entries |= upgraded(entries, kind)
    return scaler.Scaler(**entries, kind=int(kind), standardize=standardize)


class Scaler:
    """Makes today's `Scaler` from the fields of the named tuple that it was in 0.2.0."""

    def __new__(cls, *fields: Any) -> Any:
        return _scaler_of(*fields)


def call_from_graph(fields: list[Any], *arguments: Any, **options: Any) -> Tensor:
    return apply_scaler(_scaler_of(*fields), *arguments, **options)


_here = sys.modules[__name__]
sys.modules.update(
    {
        "torch_ops._forecast": _here,
        "torch_ops._profile.columns": profile,
        "torch_ops._profile.transforms": profile,
        "torch_ops._support.bijections": bijections,
        "torch_ops._support.kind": kind,
        "torch_ops.nn._features": _here,
        "torch_ops.nn._forecast": _here,
        "torch_ops.nn._scaler": _here,
        "torch_ops.nn._windows": windows,
    }
)
