"""The one way in for a stored state: it is checked, brought up to date, and cast if need be."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._legacy import states as legacy
from .._power.data.messages import warn_caller
from .._power.layer.narrowing import narrowed, offset_rest
from .._power.layer.scaler import Scaler
from .._power.layer.state import ENTRIES, VERSION, Kind
from .._registry.checks import SHORT
from ._lining_up import whole


def version_of(stored: dict[str, Tensor], kind: Kind) -> int:
    """The stored version, rounded since averaging may blur it. Without one, the names show it."""
    if "version" not in stored:
        return legacy.version_by_names(stored)
    version = stored["version"].item()
    if not math.isfinite(version):
        raise RuntimeError(f"{kind.layer_name}: the state is corrupt; fit or load the layer again")
    if round(version) > VERSION:
        raise RuntimeError(
            f"{kind.layer_name}: the state has version {version:g}, and this release reads up to "
            f"{VERSION}; upgrade torch_ops"
        )
    if round(version) > 1:
        return round(version)
    return 2 if legacy.is_version_2_rounded_down(stored) else 1


def changes_to(
    stored: dict[str, Tensor], kind: Kind, dtype: torch.dtype | None, names: Sequence[str] | None
) -> dict[str, Tensor]:
    """The entries that a layer of this kind takes in place of the stored ones, or besides them.

    Args:
        stored: A whole state of any version. Entries that its version lacks are ignored.
        kind: The layer's kind.
        dtype: The dtype of the layer's state, or None if that follows the stored one.
        names: The layer's feature names, for an error message.

    Raises:
        RuntimeError: If the state is of a later version or of the other kind, or if it needs
            float64 and `dtype` is float32.
    """
    version = version_of(stored, kind)
    entries = {name: _widened(stored[name]) for name in legacy.names_in(version) - {"version"}}
    _check_kind(
        round(entries["kind"].item()) if "kind" in entries else legacy.kind_of(entries, version),
        kind,
    )
    if version >= 3 and stored["offset"].dtype in SHORT:
        warn_caller(
            f"{kind.layer_name}: this state_dict has been cast to {stored['offset'].dtype}, "
            "which has rounded the fit. Cast the model instead, and save that",
            UserWarning,
        )
    lambda1, dtype = entries["lambda1"], dtype or entries["offset"].dtype
    if version < VERSION:
        entries = legacy.migrated(entries | {"lambda1": _values_of(lambda1, kind)}, version, kind)
    if _has_been_cast(entries):
        entries["offset"] = entries["offset"].double() + entries["offset_rest"]
        entries["offset_rest"] = offset_rest(entries["offset"])
    if dtype == torch.float32 and entries["offset"].dtype == torch.float64:
        wide = [_values_of(lambda1, kind), *(entries[name] for name in ENTRIES[1:])]
        narrow = narrowed(Scaler._of(wide, kind, standardize=True), names)
        entries |= dict(zip(ENTRIES, narrow._tensors(), strict=True))
        entries["offset_rest"] = offset_rest(narrow.offset)
    entries["lambda1"] = lambda1
    entries.setdefault("version", _widened(stored["version"]))
    return {name: tensor for name, tensor in entries.items() if tensor is not stored.get(name)}


def _values_of(lambda1: Tensor, kind: Kind) -> Tensor:
    if lambda1.is_meta:
        raise RuntimeError(
            f"{kind.layer_name}: this state must be migrated or cast, which needs lambda1. That is "
            "offloaded or on the meta device; load the model whole, and save it again"
        )
    return whole(lambda1)


def _has_been_cast(entries: dict[str, Tensor]) -> bool:
    """Whether a tool has rounded a float64 state to float32, in a way that matters."""
    if entries["offset"].dtype != torch.float32:
        return False
    scale = entries["scale"]
    return bool(((entries["offset_rest"] != 0) | (scale == 0) | scale.isinf()).any())


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in SHORT else tensor


def _check_kind(stored: int | None, kind: Kind) -> None:
    """Raise an error if the stored kind is known, and is the other one."""
    if stored is not None and stored != kind:
        other = Kind.YEO_JOHNSON if kind is Kind.BOX_COX else Kind.BOX_COX
        raise RuntimeError(
            f"{kind.layer_name} cannot load the state of a {other.layer_name}; load it into a "
            f"{other.layer_name} layer"
        )
