"""Migrates a layer's state from the versions in which it has been stored.

- Version 1 is a `BoxCox` without tails.
- Version 2 adds tails. A span of 0 means that there are none.
- Version 3 adds the kind and the damping, and is never 16-bit.
- Version 4 stores the knots, which until then moved with lambda. It also stores Yeo-Johnson's
  anchor, whose sign `lambda2` used to carry.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._power.layer.narrowing import offset_rest
from .._power.layer.scaler import Scaler
from .._power.layer.state import ENTRIES, STORED, VERSION, Kind
from .._power.layer.typical import damping_for
from .._registry.records import Declined, Record, register

_ADDED_IN = {
    1: ("version", "lambda1", "offset", "scale", "lambda2", "floor", "mean", "std"),
    2: ("low", "high", "span", "nonnegative"),
    3: ("kind", "has_tails", "damping"),
    4: ("offset_rest", "anchor", "low_knot", "high_knot", "is_clipped"),
}
_ENTRIES_OF_VERSION_3 = [name for name in ENTRIES if name not in _ADDED_IN[4]]

_UPGRADED_STATE = torch.ops.myops._upgraded_state.default


def names_in(version: int) -> set[str]:
    """The names in a `state_dict` of that version."""
    return {name for since, names in _ADDED_IN.items() if since <= version for name in names}


def version_by_names(names: Collection[str]) -> int:
    """The earliest version that has all of the names."""
    return min(version for version in _ADDED_IN if names_in(version).issuperset(names))


def is_version_2_rounded_down(stored: dict[str, Tensor]) -> bool:
    """Whether a state that claims version 1 is of version 2.

    The version was an integer buffer then, which torch's own moving average can round down. A span
    shows that, unless it stands beside knots: both are then left over from the layer's last fit.
    """
    has_span, has_knots = (
        name in stored and not stored[name].is_meta and bool(stored[name].any())
        for name in ("span", "high_knot")
    )
    return has_span and not has_knots


def kind_of(stored: dict[str, Tensor], version: int) -> Kind | None:
    """The kind of a state of version 1 or 2, unless rounding to 16 bits has hidden it."""
    if version == 1:
        return Kind.BOX_COX
    offset, scale, lambda2, floor = (
        stored[name].cpu().double() for name in ("offset", "scale", "lambda2", "floor")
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


def migrated(stored: dict[str, Tensor], version: int, kind: Kind) -> dict[str, Tensor]:
    """The state in today's version, with the same output for every input."""
    like = stored["offset"]
    entries = {name: torch.zeros_like(like) for name in STORED} | stored
    if version <= 2:
        entries["has_tails"] = (entries["span"] > 0).to(like.dtype)
        entries["damping"] = torch.ones_like(like)
    entries |= with_knots(entries, kind)
    entries["offset_rest"] = offset_rest(like)
    entries["version"], entries["kind"] = like.new_tensor(VERSION), like.new_tensor(int(kind))
    if version <= 2:
        scaler = Scaler._of([entries[name] for name in ENTRIES], kind, standardize=True)
        is_standardized = (scaler.std != 1) | (scaler.mean != 0)
        entries["damping"] = damping_for(scaler).where(is_standardized, 1.0)
    return entries


def with_knots(entries: dict[str, Tensor], kind: int) -> dict[str, Tensor]:
    """The entries that version 4 adds to version 3 or changes. csrc/legacy has the rules."""
    like = entries["offset"]
    stored = torch.stack([entries[name].detach().to(like) for name in _ENTRIES_OF_VERSION_3])
    result = _UPGRADED_STATE(stored, int(kind))
    changed = [name for name in ENTRIES if name == "lambda2" or name in _ADDED_IN[4]]
    return {name: result[ENTRIES.index(name)].clone() for name in changed}


def migrated_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """A pickled layer's attributes, under today's names."""
    renamed = {"clip": "_clips", "nonnegative_inverse": "_cuts_at_zero"}
    return {renamed.get(name, name): value for name, value in attributes.items()}


def migrated_arrays(
    arrays: dict[str, NDArray[np.floating]], kind: Kind
) -> dict[str, NDArray[np.floating]]:
    """The entries of a `PowerTransformer` of version 2 or 3, in today's version."""
    span = arrays["span"]
    whole = {"has_tails": span > 0, "damping": np.ones_like(span)} | arrays
    entries = {name: torch.tensor(array, device="cpu") for name, array in whole.items()}
    entries |= with_knots(entries, kind)
    return {name: entries[name].double().numpy() for name in ENTRIES}


def _fake(stored: Tensor, kind: int) -> Tensor:
    return stored.new_empty(len(ENTRIES), *stored.shape[1:])


def _vmap(_: object, dims: tuple[int, None], stored: Tensor, kind: int) -> tuple[Tensor, int]:
    return _UPGRADED_STATE(stored.movedim(dims[0], 1), kind), 1


_TOO_OLD = Declined(
    "this program holds a layer of torch_ops 0.2.0 or earlier, which runs but cannot be converted. "
    "Load its state_dict into the model that it came from, and export that again"
)
register(
    Record(fake=_fake, vmap=_vmap, definition=_TOO_OLD, sharding=_TOO_OLD, fusion=_TOO_OLD),
    _UPGRADED_STATE,
)
