"""A layer's two warnings. They read values, so each is looked into only once for a state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._compat import outside_the_graph
from .._power.data.messages import describe, warn_caller
from .._power.layer.scaler import Scaler
from .._power.layer.typical import in_float64, typical_inputs

# Rounding is too coarse if it moves a typical output by this many standard deviations.
_COARSE_ERROR = 0.1


@outside_the_graph
def warn_of_no_fit(layer_name: str) -> None:
    warn_caller(
        f"{layer_name} has not been fitted, so it does not standardize; call fit or "
        "load_state_dict first",
        UserWarning,
    )


def warn_if_coarse(
    layer_name: str, scaler: Scaler, dtype: torch.dtype, names: Sequence[str] | None
) -> bool:
    """Warn if input of this dtype has too few digits for some feature, and say whether it has."""
    coarse = _coarse_columns(scaler, dtype)
    if not coarse.any():
        return False
    problem = (
        f"needs more digits than {dtype} has, so rounding changes its outputs. Pass the raw input "
        "in a wider dtype. If a trainer casts it, use bf16-mixed in place of bf16-true; under "
        "FSDP2, give the mixed precision policy only to the modules after this layer"
    )
    warn_caller(f"{layer_name}: {describe(coarse, names, problem)}", UserWarning)
    return True


def _coarse_columns(scaler: Scaler, input_dtype: torch.dtype) -> Tensor:
    """A mask of the features that rounding the input, or a 16-bit `lambda1`, visibly disturbs."""
    wide = in_float64(scaler)
    x = typical_inputs(wide)
    # lambda1 has been rounded already and its error is unknown, so a typical error is tried.
    usual_error = torch.finfo(scaler.lambda1.dtype).eps / 4
    rounded = wide._replace(lambda1=wide.lambda1 * (1 + usual_error))
    error = rounded.transform(x.to(input_dtype).double()) - wide.transform(x)
    return (error.abs() > _COARSE_ERROR).any(0)
