"""The one way in for a stored state: it is checked, brought up to date, and cast if need be."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._data.messages import warn_caller
from .._layer.kind import Kind
from .._layer.precision import damping_for, narrowed
from .._layer.scaler import Scaler
from .._layer.state import ENTRIES
from .._layer.stored import STORED, VERSION, VERSIONS, offset_rest, upgraded
from .._registry.checks import SHORT


def accepted(
    stored: dict[str, Tensor], kind: Kind, dtype: torch.dtype | None, names: Sequence[str] | None
) -> dict[str, Tensor]:
    """The entries that a layer of this kind takes in place of the stored ones.

    Args:
        stored: A whole state of any version, which may also hold entries that its version lacks.
        kind: The layer's kind.
        dtype: The dtype of the layer's state, or None if that follows the stored one.
        names: The layer's feature names, for an error message.

    Raises:
        RuntimeError: If the state is of a later version or of the other kind, or if it needs
            float64 and `dtype` is float32.
    """
    version = version_of(stored, kind)
    entries = {name: _widened(tensor) for name, tensor in stored.items()}
    if version >= 3:
        _check_kind(round(entries["kind"].item()), kind)
        if stored["offset"].itemsize < 4:
            warn_caller(
                f"{kind.layer_name}: this state_dict has been cast to {stored['offset'].dtype}, "
                "which has rounded the fit. Cast the model instead, and save that",
                UserWarning,
            )
    else:
        entries |= _from_version_1_or_2(entries, version, kind)
    if version <= 3:
        entries |= upgraded(entries, kind) | {"offset_rest": offset_rest(entries["offset"])}
        like = entries["offset"]
        entries |= {"version": like.new_tensor(VERSION), "kind": like.new_tensor(int(kind))}
    if version <= 2:
        scaler = _scaler_of(entries, kind)
        entries["damping"] = damping_for(scaler).where(_is_standardized(scaler), 1.0)

    dtype = dtype or entries["offset"].dtype
    if _has_been_cast(entries):
        entries["offset"] = entries["offset"].double() + entries["offset_rest"]
    if dtype == torch.float32 and entries["offset"].dtype == torch.float64:
        narrow = narrowed(_scaler_of(entries, kind), names)
        entries |= {name: getattr(narrow, name) for name in ENTRIES if name != "lambda1"}
        entries["offset_rest"] = offset_rest(narrow.offset)
    return {name: entries[name] for name in STORED}


def version_of(stored: dict[str, Tensor], kind: Kind) -> int:
    """The stored version, rounded since averaging may blur it. Without one, the names show it."""
    if "version" not in stored:
        return max(
            version for version, names in VERSIONS.items() if version == 1 or names[-1] in stored
        )
    version = stored["version"].item()
    if not math.isfinite(version):
        raise RuntimeError(f"{kind.layer_name}: the state is corrupt; fit or load the layer again")
    if round(version) > VERSION:
        raise RuntimeError(
            f"{kind.layer_name}: the state has version {version:g}, and this release reads up to "
            f"{VERSION}; upgrade torch_ops"
        )
    return max(round(version), 1)


def _from_version_1_or_2(entries: dict[str, Tensor], version: int, kind: Kind) -> dict[str, Tensor]:
    """Check the kind, and give the entries of version 3 that the state lacks, with no damping."""
    # Torch's own moving average can round a version of 2 down, since it was an integer buffer.
    if version == 2 or ("span" in entries and entries["span"].any()):
        _check_kind(_kind_of_version_2(entries), kind)
        added = {}
    else:
        _check_kind(Kind.BOX_COX, kind)
        added = {
            name: torch.zeros_like(entries["mean"])
            for name in VERSIONS[2]
            if name not in VERSIONS[1]
        }
    span = (entries | added)["span"]
    return added | {"has_tails": (span > 0).to(span.dtype), "damping": torch.ones_like(span)}


def _has_been_cast(entries: dict[str, Tensor]) -> bool:
    """Whether a tool has rounded a float64 state to float32, in a way that matters."""
    if entries["offset"].dtype != torch.float32:
        return False
    scale = entries["scale"]
    return bool(((entries["offset_rest"] != 0) | (scale == 0) | scale.isinf()).any())


def _scaler_of(entries: dict[str, Tensor], kind: Kind) -> Scaler:
    return Scaler._of([entries[name] for name in ENTRIES], kind, standardize=True)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in SHORT else tensor


def _is_standardized(scaler: Scaler) -> Tensor:
    return (scaler.std != 1) | (scaler.mean != 0)


def _check_kind(stored: int | None, kind: Kind) -> None:
    """Raise an error if the stored kind is known, and is the other one."""
    if stored is not None and stored != kind:
        other = Kind.YEO_JOHNSON if kind is Kind.BOX_COX else Kind.BOX_COX
        raise RuntimeError(
            f"{kind.layer_name} cannot load the state of a {other.layer_name}; load it into a "
            f"{other.layer_name} layer"
        )


def _kind_of_version_2(entries: dict[str, Tensor]) -> Kind | None:
    """The kind that the entries show, if any. Rounding to 16 bits may have hidden it."""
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
