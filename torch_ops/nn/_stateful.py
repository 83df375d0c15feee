"""The module that holds a layer's state, and keeps it whole through casts, loads and pickles.

A state can arrive by `load_state_dict`, by unpickling, by a cast, or from a tool that writes into
the module's tensors. `accepted` sees it at once if it can, and otherwise before the next call.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .._compat import is_transformed, real_tensor
from .._layer.kind import Kind
from .._layer.scaler import Scaler
from .._layer.state import ENTRIES
from .._layer.stored import STORED, VERSION, VERSIONS, offset_rest
from .._ops.box_cox import DEFAULT_EPS
from .._registry.checks import compute_dtype
from ._lining_up import is_distributed
from ._migrations import accepted, version_of

_SCALARS = "version", "kind"
_get_buffers = operator.itemgetter(*ENTRIES[1:])

_Self = TypeVar("_Self", bound="StatefulLayer")


def holds_values(tensor: Tensor) -> bool:
    """Whether Python can read the tensor, which it cannot on the meta device, for one."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta or is_transformed(tensor):
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _whole(tensor: Tensor) -> Tensor:
    """The values behind a tracer's stand-in or, from all ranks, those of a DTensor."""
    tensor = real_tensor(tensor)
    return tensor.full_tensor() if is_distributed(tensor) else tensor  # type: ignore[attr-defined]


class StatefulLayer(torch.nn.Module):
    """Holds a `State`'s tensors as a parameter and buffers, beside the other names of `STORED`.

    The state describes raw data, such as prices and years, so it is always float32 or wider. A
    16-bit dtype that the module is given becomes `output_dtype` instead.
    """

    _KIND: ClassVar[Kind]

    # A layer that was pickled before one of these existed has the value given here.
    standardize: bool = True
    feature_names: list[str] | None = None
    output_dtype: torch.dtype | None = None
    # What has been seen since the state last changed.
    _was_on_meta: bool = False
    _is_state_checked: bool = False
    _holds_clipped_state: bool = False
    _checked_dtypes: frozenset[torch.dtype] = frozenset()

    if TYPE_CHECKING:

        def __getattr__(self, buffer: str) -> Tensor: ...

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
        self._add_missing_buffers(empty)
        self.reset_parameters()

    def _add_missing_buffers(self, like: Tensor) -> None:
        # The version and the kind are buffers, because formats such as safetensors drop metadata.
        # They are floats, because torch's moving average would round an integer buffer down.
        for name in STORED:
            if not hasattr(self, name):
                self.register_buffer(name, like.new_zeros(() if name in _SCALARS else like.shape))

    def reset_parameters(self) -> None:
        """Return to the unfitted state, which is `box_cox(x, 1)` or `yeo_johnson(x, 1)`.

        Example:
            >>> import torch, torch_ops
            >>> layer = torch_ops.nn.YeoJohnson(1).fit(torch.tensor([1.0, 2, 9]))
            >>> layer.reset_parameters()
            >>> layer.lambda1.item()
            1.0
        """
        values: dict[str, float] = dict.fromkeys(("lambda1", "scale", "std", "damping"), 1)
        values |= {"floor": DEFAULT_EPS} if self._KIND is Kind.BOX_COX else {"lambda2": 1}
        values |= {"version": VERSION, "kind": int(self._KIND)}
        with torch.no_grad():
            for name in STORED:
                getattr(self, name).fill_(values.get(name, 0))
        self._forget_checks()

    def _forget_checks(self) -> None:
        self._is_state_checked, self._checked_dtypes = False, frozenset()
        self._was_on_meta = self.std.is_meta

    def _has_meta_tensor(self) -> bool:
        return self.offset.is_meta or self.lambda1.is_meta

    def _scaler(self) -> Scaler:
        return Scaler._of([getattr(self, name) for name in ENTRIES], self._KIND, self.standardize)

    def _arguments(self) -> tuple[Any, ...]:
        """The fields of `_scaler()`. `Module.__getattr__` is slower than one row's arithmetic."""
        try:
            tensors = self._parameters["lambda1"], *_get_buffers(self._buffers)
        except KeyError:  # A parametrization has taken one.
            tensors = tuple(self._scaler()._tensors())
        return *tensors, int(self._KIND), self.standardize

    @torch.no_grad()
    def _set_state(self, scaler: Scaler) -> None:
        self.reset_parameters()
        for name in ENTRIES:
            getattr(self, name).copy_(getattr(scaler, name))
        self.offset_rest.copy_(offset_rest(scaler.offset))
        self._is_state_checked, self._holds_clipped_state = True, bool(scaler.is_clipped.any())

    def _accepted(self, stored: dict[str, Tensor], dtype: torch.dtype | None) -> dict[str, Tensor]:
        """The entries that `accepted` changes or adds, or none if the values cannot be read."""
        whole = {name: _whole(tensor) for name, tensor in stored.items()}
        if not all(map(holds_values, whole.values())):
            return {}
        entries = accepted(whole, self._KIND, dtype, self.feature_names)
        self._holds_clipped_state = bool(entries["is_clipped"].any())
        return {name: tensor for name, tensor in entries.items() if tensor is not whole.get(name)}

    def _own_entries(self) -> dict[str, Tensor]:
        # For a parameter, `getattr` would give a proxy while torch.fx traces.
        held: dict[str, Any] = self._parameters | self._buffers
        return {n: real_tensor(held[n] if n in held else getattr(self, n)) for n in STORED}

    def _accept_own_entries(self) -> Scaler | None:
        """Take in what has been written into the module's tensors, if that can be read now."""
        own = self._own_entries()
        if not holds_values(own["std"]) or own["std"].itemsize < 4:
            return None  # The operator refuses buffers that a tool has cast to 16 bits.
        own["lambda1"] = _whole(own["lambda1"])
        if not holds_values(own["lambda1"]):
            return None
        for name, tensor in self._accepted(own, None).items():
            if name != "lambda1":
                own[name].data = tensor  # A copy would write into what a state_dict shares.
        self._is_state_checked = True
        return Scaler._of([own[name] for name in ENTRIES], self._KIND, self.standardize)

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """Every cast and move of a module comes here, with a function to apply to its tensors."""
        own, was_meta = self.offset.dtype, self._has_meta_tensor()
        # An empty tensor shows which dtype the function asks for.
        target = fn(self.offset.new_empty(0, dtype=self.output_dtype or own)).dtype
        if own == torch.float64 and target == torch.float32:
            self._buffers.update(self._accepted(self._own_entries(), target))

        def never_to_16_bits(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_narrowed = result.dtype != tensor.dtype and result.itemsize < 4
            return tensor.to(result.device) if is_narrowed else result

        super()._apply(never_to_16_bits, recurse)
        self.output_dtype = target if target.itemsize < 4 else None
        if was_meta and not self._has_meta_tensor():  # `to_empty` leaves memory uninitialized.
            self.reset_parameters()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata.setdefault(prefix[:-1], {})["output_dtype"] = self.output_dtype
        self._is_state_checked = False  # torch.distributed.checkpoint loads into these tensors.

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        assigns = local_metadata.get("assign_to_params_buffers", False)
        stored = {name: state_dict[prefix + name] for name in STORED if prefix + name in state_dict}
        entries = self._entries_to_load(stored, assigns)
        state_dict.update({prefix + name: tensor for name, tensor in entries.items()})
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)
        if assigns:  # The rest of the model takes the dtypes with which it was saved.
            self.output_dtype = local_metadata.get("output_dtype", self.output_dtype)
        self._forget_checks()

    def _entries_to_load(self, stored: dict[str, Tensor], assigns: bool) -> dict[str, Tensor]:
        """What to load in place of the stored entries. A partial state is completed by our own."""
        own = self._own_entries()
        if any(tensor.shape != own[name].shape for name, tensor in stored.items()):
            # Loading reports the wrong shape itself, but would go on to copy these.
            return {name: own[name] for name in _SCALARS if name in stored}
        if any(tensor.is_meta for tensor in stored.values()):
            return {}
        version = version_of(stored, self._KIND)
        if not set(VERSIONS[1]) - {"version", "lambda1"} <= set(stored):
            # Most of our own entries stay, so our version must stay too. The exception is a tool
            # that assigns the entries one at a time, because it will go on to replace them all.
            return {"version": own["version"]} if "version" in stored and not assigns else {}
        missing = {name: own[name] for name in VERSIONS[version] if name not in stored}
        missing["version"] = stored["std"].new_tensor(version)
        entries = self._accepted(missing | stored, None if assigns else self.offset.dtype)
        return {name: t for name, t in entries.items() if name != "lambda1" or name in stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "anchor"):  # It is of an earlier version.
            stored = {name: getattr(self, name) for name in STORED if hasattr(self, name)}
            self._add_missing_buffers(self.std.float())
            for name, tensor in self._accepted(stored, None).items():
                getattr(self, name).data = tensor.detach()
        self._is_state_checked = False  # It may be of a later version.

    # Hugging Face's from_pretrained builds a model on the meta device, and assigns its tensors. It
    # marks those that it has loaded, leaves the others uninitialized, and then marks the module.

    @property
    def _is_hf_initialized(self) -> bool:
        return self.__dict__.get("_is_hf_initialized", False)

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, value: bool) -> None:
        self.__dict__["_is_hf_initialized"] = value
        if not self._was_on_meta or self.std.is_meta:
            return
        own = self._own_entries()
        loaded = {name: t for name, t in own.items() if getattr(t, "_is_hf_initialized", False)}
        if set(VERSIONS[version_of(loaded, self._KIND)]) <= set(loaded):
            for name, tensor in self._accepted(loaded, None).items():
                own[name].data = tensor.detach()
            self._forget_checks()
        else:
            self.reset_parameters()
