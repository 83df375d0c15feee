"""Checks that need the state's values, and so run only once for each state and input dtype."""

import torch

from .._compat import is_exporting, outside_tracers, runs_while_tracing
from .._data.messages import describe, warn_caller
from .._layer.precision import coarse_columns
from .._layer.state import State
from .._registry.checks import FLOATS
from ._stateful import StatefulLayer, holds_values


def is_unfitted(state: State) -> bool:
    """Whether the state still has its initial values.

    A flag would not do, because averaging a model or broadcasting it from another rank fills the
    state without calling `fit`.
    """
    is_unscaled = (state.std == 1) & (state.mean == 0) & (state.scale == 1)
    return bool((is_unscaled & (state.low == state.high) & (state.lambda1 == 1)).all())


@runs_while_tracing
def check_state_once(layer: StatefulLayer) -> None:
    """Finish a load that bypassed `load_state_dict`, and warn if the layer is unfitted."""
    if layer._is_state_checked and not is_exporting():
        return
    with outside_tracers():
        state = layer._accept_own_entries()
        needs_fit = state is not None and layer.standardize and is_unfitted(state)
    if needs_fit:
        warn_caller(
            f"{layer._get_name()} has not been fitted, so it does not standardize; call fit or "
            "load_state_dict first",
            UserWarning,
        )


@runs_while_tracing
def check_input_once(layer: StatefulLayer, dtype: torch.dtype) -> None:
    """Warn if input of this dtype has been rounded too coarsely for some feature."""
    check_state_once(layer)
    if dtype in layer._checked_dtypes or not layer._is_state_checked:
        return
    with outside_tracers():
        if holds_values(layer.lambda1) and holds_values(layer.std):
            layer._checked_dtypes |= {dtype}
            if dtype in FLOATS and layer.standardize and layer.span.any():
                _warn_if_coarse(layer, dtype)


def _warn_if_coarse(layer: StatefulLayer, dtype: torch.dtype) -> None:
    coarse = coarse_columns(layer._scaler(), dtype)
    if not coarse.any():
        return
    layer._checked_dtypes |= set(FLOATS)  # One warning is enough.
    problem = (
        f"needs more digits than {dtype} has, so rounding changes its outputs. Pass the raw input "
        "in a wider dtype. If a trainer casts it, use bf16-mixed in place of bf16-true; under "
        "FSDP2, give the mixed precision policy only to the modules after this layer"
    )
    message = describe(coarse, layer.feature_names, problem)
    warn_caller(f"{layer._get_name()}: {message}", UserWarning)
