"""Checks that need the state's values, and so run only once for each state and input dtype."""

import torch

from .._compat import is_jit_tracing, runs_while_tracing
from .._data.messages import describe, warn_caller
from .._layer.precision import coarse_columns
from ._migrations import VERSION, check_kind, entries_of, whole_number
from ._stateful import StatefulLayer, holds_values

_FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))


def is_unfitted(layer: StatefulLayer) -> bool:
    """Whether the state still has its initial values.

    A flag would not do, because averaging a model or broadcasting it from another rank fills the
    state without calling `fit`.
    """
    is_unscaled = (layer.std == 1) & (layer.mean == 0) & (layer.scale == 1)
    return bool((is_unscaled & (layer.low == layer.high)).all())


def _can_be_checked(layer: StatefulLayer) -> bool:
    return not is_jit_tracing() and holds_values(layer.std) and layer.std.itemsize >= 4


@runs_while_tracing
def check_state_once(layer: StatefulLayer) -> None:
    """Warn if the layer is unfitted, and finish a load that bypassed `load_state_dict`."""
    if layer._is_state_checked or not _can_be_checked(layer):
        return
    # Hugging Face's from_pretrained, for one, writes the stored tensors into the module directly.
    version = whole_number(layer.version)
    if version is not None and 1 <= version < VERSION:
        layer._migrate_in_place(entries_of(version))
    elif version == VERSION:
        check_kind(whole_number(layer.kind), layer._KIND)
    layer._is_state_checked = True
    if layer.standardize and is_unfitted(layer):
        warn_caller(
            f"{layer._get_name()} has not been fitted, so it does not standardize; call fit or "
            "load_state_dict first",
            UserWarning,
        )


@runs_while_tracing
def check_input_once(layer: StatefulLayer, dtype: torch.dtype) -> None:
    """Warn if input of this dtype has been rounded too coarsely for some feature."""
    if dtype in layer._checked_dtypes or not _can_be_checked(layer):
        return
    check_state_once(layer)
    if not holds_values(layer.lambda1):
        return
    layer._checked_dtypes |= {dtype}
    if dtype not in _FLOATS or not layer.standardize or is_unfitted(layer):
        return
    coarse = coarse_columns(layer._scaler(), dtype)
    if not coarse.any():
        return
    layer._checked_dtypes |= _FLOATS  # One warning is enough.
    problem = (
        f"needs more digits than {dtype} has, so rounding changes its outputs. Pass the raw input "
        "in a wider dtype. If a trainer casts it, use bf16-mixed in place of bf16-true; under "
        "FSDP2, give the mixed precision policy only to the modules after this layer"
    )
    message = describe(coarse, layer.feature_names, problem)
    warn_caller(f"{layer._get_name()}: {message}", UserWarning)
