"""The private modules that pickles of 0.1.0 and 0.2.0 name. This one stands in for all of them."""

import pkgutil
import sys
from typing import Any

from torch import Tensor

from .._power.layer import scaler
from .._power.layer.state import ENTRIES
from .states import with_knots

_MODULES = {
    "torch_ops": "_forecast _fit.lambdas _support.bijections _support.kind",
    "torch_ops._ops": "foreach_lerp inv_box_cox lerp_inplace yeo_johnson",
    "torch_ops._profile": "columns design likelihood profile transforms",
    "torch_ops.nn": "_features _forecast _scaler _windows",
}

# Where each name is today. Any other is a public name of the package.
_MOVED = {
    "torch_ops._legacy.profile": "BoxCox ColumnProfile Likelihood LinearModel NegativeYeoJohnson "
    "SignedYeoJohnson Summary",
    "torch_ops._power.layer.bijections": "Range _Inverse _OntoRange",
    "torch_ops._power.layer.state": "Kind",
    "torch_ops._power.layer.transform": "ScalerTransform",
    "torch_ops.nn._transform": "LayerTransform",
}


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Tools ask every module for such names as `__path__`.
        raise AttributeError(name)
    module = next((new for new, names in _MOVED.items() if name in names.split()), "torch_ops")
    return pkgutil.resolve_name(f"{module}:{name}")


def _scaler_of(*fields: Any) -> scaler.Scaler:
    *tensors, kind, standardize = fields
    entries = dict(zip(ENTRIES, tensors, strict=False))
    entries |= with_knots(entries, kind)
    return scaler.Scaler._of([entries[name] for name in ENTRIES], kind, standardize=standardize)


class Scaler:
    """Makes today's `Scaler` from the fields of the named tuple that it was in 0.2.0."""

    def __new__(cls, *fields: Any) -> Any:
        return _scaler_of(*fields)


def call_from_graph(fields: list[Any], *arguments: Any, **options: Any) -> Tensor:
    apply_scaler = pkgutil.resolve_name("torch_ops.nn:apply_scaler")
    return apply_scaler(_scaler_of(*fields), *arguments, **options)


def install() -> None:
    for package, modules in _MODULES.items():
        for module in modules.split():
            sys.modules[f"{package}.{module}"] = sys.modules[__name__]
