"""Brings a stored state up to the current version.

- Version 1 is a `BoxCox` without tails.
- Version 2 adds `low`, `high`, `span` and `nonnegative`. A span of 0 means that there are no tails.
- Version 3 adds `kind`, `has_tails` and `damping`, and is never 16-bit.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._data.messages import warn_caller
from .._layer.kind import Kind
from .._layer.precision import damping_for
from .._layer.scaler import ENTRIES, Scaler, make_scaler

VERSION = 3

_VERSION_1_ENTRIES = ("lambda1", "offset", "scale", "lambda2", "floor", "mean", "std")
_VERSION_2_ADDITIONS = ("low", "high", "span", "nonnegative")


def migrated(stored: dict[str, Tensor], kind: Kind) -> dict[str, Tensor]:
    """The entries in the current version, for a layer of the given kind.

    The state may be partial. An entry is derived only where all that it follows from is there.

    Raises:
        RuntimeError: If the state is of a later version or of the other kind.
    """
    entries = {name: _widened(tensor) for name, tensor in stored.items()}
    version = whole_number(entries.get("version"))
    if version is not None and version > VERSION:
        raise RuntimeError(
            f"{kind.layer_name}: the state has version {version}, and this release reads up to "
            f"{VERSION}; upgrade torch_ops"
        )
    if version is None or version == VERSION:
        check_kind(whole_number(entries.get("kind")), kind)
        if "offset" in stored and stored["offset"].itemsize < 4:
            warn_caller(
                f"{kind.layer_name}: this state_dict has been cast to {stored['offset'].dtype}, "
                "which has rounded the fit. Cast the model instead, and save that",
                UserWarning,
            )
        return entries

    # torch's own moving average can round a version of 2 down, since it was an integer buffer.
    if version <= 1 and "span" not in entries:
        check_kind(Kind.BOX_COX if "lambda2" in entries else None, kind)
        if all(name in entries for name in _VERSION_1_ENTRIES):
            entries |= {name: torch.zeros_like(entries["mean"]) for name in _VERSION_2_ADDITIONS}
    else:
        check_kind(_kind_of_version_2(entries), kind)

    if "span" in entries:
        entries["has_tails"] = (entries["span"] > 0).to(entries["span"].dtype)
    if all(name in entries for name in ENTRIES if name != "damping"):
        entries["damping"] = torch.ones_like(entries["mean"])
        scaler = make_scaler([entries[name] for name in ENTRIES], kind, standardize=True)
        entries["damping"] = damping_for(scaler).where(_is_standardized(scaler), 1.0)
    like = entries.get("mean", entries["version"].float())
    return entries | {"version": like.new_tensor(VERSION), "kind": like.new_tensor(int(kind))}


def entries_of(version: int) -> tuple[str, ...]:
    """The names in a whole state of an earlier version."""
    additions = _VERSION_2_ADDITIONS if version == 2 else ()
    return *_VERSION_1_ENTRIES, *additions, "version"


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def whole_number(tensor: Tensor | None) -> int | None:
    """The whole number in an entry, which a moving average may have blurred."""
    return None if tensor is None or tensor.is_meta else round(tensor.item())


def _is_standardized(scaler: Scaler) -> Tensor:
    return (scaler.std != 1) | (scaler.mean != 0)


def check_kind(stored: int | None, kind: Kind) -> None:
    """Raise an error if the stored kind is known, and is the other one."""
    if stored is not None and stored != kind:
        other = Kind.YEO_JOHNSON if kind is Kind.BOX_COX else Kind.BOX_COX
        raise RuntimeError(
            f"{kind.layer_name} cannot load the state of a {other.layer_name}; load it into a "
            f"{other.layer_name} layer"
        )


def _kind_of_version_2(entries: dict[str, Tensor]) -> Kind | None:
    """The kind that the entries show, if any. Rounding to 16 bits may have hidden it."""
    if not all(name in entries for name in ("offset", "scale", "lambda2", "floor")):
        return None
    offset, scale, lambda2, floor = (
        entries[name].cpu().double() for name in ("offset", "scale", "lambda2", "floor")
    )
    # In version 2, the floor's relative distance from -|lambda2| was one epsilon for Yeo-Johnson,
    # and at least 2^-20 for Box-Cox.
    gap = (floor + lambda2.abs()) / lambda2.abs()
    is_unfitted_yeo_johnson = (lambda2 == 1) & (floor == 0)
    if ((lambda2 < 0) | ((gap > 0) & (gap < 3e-7)) | is_unfitted_yeo_johnson).any():
        return Kind.YEO_JOHNSON
    # Yeo-Johnson's shift is always 1, up to rounding.
    shift = lambda2 * scale - offset
    has_other_shift = (shift - 1).abs() > 0.02 * (1 + offset.abs())
    if (has_other_shift | ((gap > 5e-7) & (gap < 2e-4))).any():
        return Kind.BOX_COX
    return None


def migrate_transformer_state(state: dict[str, NDArray[np.float64]]) -> None:
    """Complete the arrays of a `PowerTransformer` that was pickled with version 2."""
    state.setdefault("has_tails", (state["span"] > 0).astype(np.float64))
    state.setdefault("damping", np.ones_like(state["span"]))
