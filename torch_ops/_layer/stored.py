"""The versions in which a state has been stored.

- Version 1 is a `BoxCox` without tails.
- Version 2 adds tails. A span of 0 means that there are none.
- Version 3 adds the kind and the damping, and is never 16-bit.
- Version 4 stores the knots, which until then moved with lambda. It also stores Yeo-Johnson's
  anchor, whose sign `lambda2` used to carry.
"""

import torch
from torch import Tensor

from .._registry.records import register_opaque
from .state import ENTRIES

VERSION = 4

_ENTRIES_3 = ENTRIES[: ENTRIES.index("anchor")]
_VERSION_1 = ("version", *ENTRIES[: ENTRIES.index("low")])

VERSIONS = {
    1: _VERSION_1,
    2: (*_VERSION_1, "low", "high", "nonnegative", "span"),
    3: ("version", "kind", *_ENTRIES_3),
    4: ("version", "kind", "offset_rest", *ENTRIES),
}
"""The names in a layer's `state_dict`. Each tuple ends with a name that earlier versions lack."""

STORED = VERSIONS[VERSION]

UPGRADED_STATE = torch.ops.myops._upgraded_state.default


def offset_rest(offset: Tensor) -> Tensor:
    """What a cast to float32 would take from the offset.

    Some loaders cast each stored tensor before the layer sees it. That ruins a narrow column, such
    as timestamps, unless the layer can put the offset together again.
    """
    return offset - offset.float()


def upgraded(entries: dict[str, Tensor], kind: int) -> dict[str, Tensor]:
    """The entries that version 4 adds or changes, so that version 3's output stays for any input.

    csrc/fit/released.cpp has the rules.
    """
    stored = torch.stack([entries[name].detach().to(entries["offset"]) for name in _ENTRIES_3])
    result = UPGRADED_STATE(stored, int(kind))
    changed = "lambda2", *ENTRIES[len(_ENTRIES_3) :]
    return {name: result[ENTRIES.index(name)].clone() for name in changed}


def _fake(stored: Tensor, kind: int) -> Tensor:
    return stored.new_empty(len(ENTRIES), *stored.shape[1:])


def _vmap(_: object, dims: tuple[int, None], stored: Tensor, kind: int) -> tuple[Tensor, int]:
    return UPGRADED_STATE(stored.movedim(dims[0], 1), kind), 1


register_opaque(
    UPGRADED_STATE,
    _fake,
    _vmap,
    "this program holds a layer of torch_ops 0.2.0 or earlier, which runs but cannot be converted. "
    "Load its state_dict into the model that it came from, and export that again",
)
