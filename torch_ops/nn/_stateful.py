"""The module that holds a layer's state, and keeps it whole through casts, loads and pickles."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .._compat import is_transformed
from .._fit.scalers import unfitted_entries
from .._layer.kind import Kind
from .._layer.precision import narrowed
from .._layer.scaler import ENTRIES, Scaler, make_scaler
from .._registry.checks import compute_dtype
from ._migrations import VERSION, migrated

_BUFFERS = ENTRIES[1:]
_STORED = (*ENTRIES, "version", "kind")
_get_buffers = operator.itemgetter(*_BUFFERS)

_Self = TypeVar("_Self", bound="StatefulLayer")


def holds_values(tensor: Tensor) -> bool:
    """Whether Python can read the tensor, which it cannot while tracing, or on the meta device."""
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return is_plain and not tensor.is_meta and not is_transformed(tensor)


class StatefulLayer(torch.nn.Module):
    """A module whose parameter and buffers are a `Scaler`'s tensors, a version and a kind.

    They describe raw data, such as prices and years, so they are always float32 or wider. A 16-bit
    dtype that the module is given becomes `output_dtype` instead.
    """

    _KIND: ClassVar[Kind]

    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor
    has_tails: Tensor
    nonnegative: Tensor
    damping: Tensor
    version: Tensor
    kind: Tensor

    # A layer that was pickled before one of these existed has the value given here.
    standardize: bool = True
    feature_names: list[str] | None = None
    output_dtype: torch.dtype | None = None
    # What the functions of _checks.py have seen since the state last changed.
    _is_state_checked: bool = False
    _checked_dtypes: frozenset[torch.dtype] = frozenset()

    def __init__(
        self,
        num_features: int,
        learnable: bool,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        if not dtype.is_floating_point:
            raise TypeError(f"{self._get_name()}: dtype must be floating, got {dtype}")
        self.output_dtype = dtype if dtype.itemsize < 4 else None
        empty = torch.empty(num_features, device=device, dtype=compute_dtype(dtype))
        self.lambda1 = torch.nn.Parameter(empty, requires_grad=learnable)
        for name in _BUFFERS:
            self.register_buffer(name, torch.empty_like(empty))
        # These are buffers, because formats such as safetensors drop a state_dict's metadata. They
        # are floats, because torch's moving average would round an integer buffer down.
        for name in ("version", "kind"):
            self.register_buffer(name, empty.new_empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to the unfitted state, which is `box_cox(x, 1)` or `yeo_johnson(x, 1)`.

        Example:
            >>> import torch, torch_ops
            >>> layer = torch_ops.nn.YeoJohnson(1).fit(torch.tensor([1.0, 2, 9]))
            >>> layer.reset_parameters()
            >>> layer.lambda1.item()
            1.0
        """
        values = unfitted_entries(self._KIND) | {"version": VERSION, "kind": int(self._KIND)}
        for name, value in values.items():
            torch.nn.init.constant_(getattr(self, name), value)
        self._forget_checks()

    def _forget_checks(self) -> None:
        self._is_state_checked, self._checked_dtypes = False, frozenset()

    def _scaler(self) -> Scaler:
        return make_scaler([getattr(self, name) for name in ENTRIES], self._KIND, self.standardize)

    def _own_scaler(self) -> Scaler:
        """`_scaler` without `Module.__getattr__`, which is slower than one row's arithmetic."""
        try:
            fields = self._parameters["lambda1"], *_get_buffers(self._buffers)
        except KeyError:  # A parametrization has taken one.
            return self._scaler()
        return tuple.__new__(Scaler, (*fields, self._KIND, self.standardize))

    @torch.no_grad()
    def _set_state(self, scaler: Scaler) -> None:
        for name, tensor in zip(ENTRIES, scaler._tensors(), strict=True):
            getattr(self, name).copy_(tensor)
        self.version.fill_(VERSION)
        self.kind.fill_(int(self._KIND))
        self._forget_checks()

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """Every cast and move of a module comes here, with a function to apply to its tensors."""
        own = self.offset.dtype
        # An empty tensor shows which dtype the function asks for.
        target = fn(self.offset.new_empty(0, dtype=self.output_dtype or own)).dtype
        if own == torch.float64 and target == torch.float32 and holds_values(self.offset):
            narrow = narrowed(self._scaler(), self.feature_names)
            with torch.no_grad():
                for name in _BUFFERS:
                    getattr(self, name).copy_(getattr(narrow, name))

        def never_to_16_bits(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_narrowed = result.dtype != tensor.dtype and result.itemsize < 4
            return tensor.to(result.device) if is_narrowed else result

        super()._apply(never_to_16_bits, recurse)
        self.output_dtype = target if target.itemsize < 4 else None
        return self

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        stored = {
            name: state_dict[prefix + name] for name in _STORED if prefix + name in state_dict
        }
        entries = migrated(stored, self._KIND)
        keeps_dtype = local_metadata.get("assign_to_params_buffers", False)
        if not keeps_dtype and self.offset.dtype == torch.float32:
            entries |= self._narrowed_entries(entries)
        state_dict.update({prefix + name: tensor for name, tensor in entries.items()})
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)
        if "std" in entries:
            self._forget_checks()
            self._is_state_checked = True  # Whatever has been loaded counts as fitted.

    def _narrowed_entries(self, entries: dict[str, Tensor]) -> dict[str, Tensor]:
        """Float32 buffers in place of float64 ones. A partial state is completed from the layer."""
        offset = entries.get("offset")
        if offset is None or offset.dtype != torch.float64:
            return {}
        tensors = [entries.get(name, getattr(self, name)) for name in ENTRIES]
        if not all(holds_values(t) and t.shape == self.offset.shape for t in tensors):
            return {}  # Loading reports a wrong shape itself.
        narrow = narrowed(make_scaler(tensors, self._KIND, self.standardize), self.feature_names)
        return {name: getattr(narrow, name) for name in _BUFFERS if name in entries}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "kind" not in self._buffers:
            self._migrate_in_place(_STORED)

    def _migrate_in_place(self, names: Sequence[str]) -> None:
        """Migrate those of the named entries that the module holds in an older version."""
        stored = {name: getattr(self, name).detach() for name in names if hasattr(self, name)}
        for name, tensor in migrated(stored, self._KIND).items():
            if name in self._parameters:
                self.lambda1.data = tensor
            elif name in self._buffers or not hasattr(self, name):
                self.register_buffer(name, tensor)
