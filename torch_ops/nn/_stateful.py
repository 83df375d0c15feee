"""The module that holds a layer's state, and keeps it whole through casts, loads and pickles.

A state is checked and migrated in those three places, and nowhere else. If a tool writes one that
needs that straight into the tensors, the layer's operator refuses it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .._legacy.states import names_in
from .._ops.box_cox import DEFAULT_EPS
from .._power.data import has_moved
from .._power.layer.narrowing import offset_rest
from .._power.layer.scaler import Scaler
from .._power.layer.state import ENTRIES, STORED, VERSION, Kind
from .._registry.checks import compute_dtype
from ._loading import changes_to, version_of

_SCALARS = "version", "kind"

_Self = TypeVar("_Self", bound="StatefulLayer")


def holds_values(tensor: Tensor) -> bool:
    """Whether Python can read the tensor, which it cannot on the meta device, for one."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


class StatefulLayer(torch.nn.Module):
    """Holds a `State`'s tensors as a parameter and buffers, beside the other names of `STORED`.

    The state describes raw data, such as prices and years, so it is always float32 or wider. A
    16-bit dtype that the module is given becomes `output_dtype` instead.
    """

    _KIND: ClassVar[Kind]

    # A layer that was pickled before one of these existed has the value given here.
    feature_names: list[str] | None = None
    output_dtype: torch.dtype | None = None
    _names_from_fit: bool = False  # Then the next fit or load may replace them.
    _clips: bool = False

    # These serve the warnings alone. An exporter hides the values, so it needs the first.
    _was_unfitted: bool
    _checked_inputs: frozenset[torch.dtype | None]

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
        # The version and the kind are buffers, because formats such as safetensors drop metadata.
        # They are floats, because torch's moving average would round an integer buffer down.
        for name in STORED:
            if name != "lambda1":
                self.register_buffer(name, empty.new_empty(() if name in _SCALARS else empty.shape))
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
        values: dict[str, float] = dict.fromkeys(("lambda1", "scale", "std", "damping"), 1)
        values |= {"floor": DEFAULT_EPS} if self._KIND is Kind.BOX_COX else {"lambda2": 1}
        values |= {"version": VERSION, "kind": int(self._KIND)}
        with torch.no_grad():
            for name in STORED:
                getattr(self, name).fill_(values.get(name, 0))
        self._was_unfitted, self._checked_inputs = True, frozenset()

    def _is_unfitted(self) -> bool:
        """Whether the buffers can be read, and still have their initial values."""
        if not holds_values(self.std):
            return False
        is_unscaled = (self.std == 1) & (self.mean == 0) & (self.scale == 1)
        return bool((is_unscaled & (self.low == self.high)).all())

    def _note_new_state(self) -> None:
        self._was_unfitted, self._checked_inputs = self._is_unfitted(), frozenset()

    @torch.no_grad()
    def _set_state(self, scaler: Scaler) -> None:
        self.reset_parameters()
        for name in ENTRIES:
            getattr(self, name).copy_(getattr(scaler, name))
        self.offset_rest.copy_(offset_rest(scaler.offset))
        self._note_new_state()

    def _own_entries(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in STORED if hasattr(self, name)}

    def _take_in(self, stored: dict[str, Tensor], dtype: torch.dtype | None = None) -> None:
        """Check and migrate a state that is in the module's tensors already."""
        if holds_values(stored["std"]):
            for name, tensor in changes_to(stored, self._KIND, dtype, self.feature_names).items():
                if name == "lambda1":
                    self.lambda1.data = tensor.detach()
                else:  # A copy would write into what a state_dict shares.
                    self._buffers[name] = tensor.detach()

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """Every cast and move of a module comes here, with a function to apply to its tensors."""
        own, was_meta = self.offset.dtype, self.offset.is_meta or self.lambda1.is_meta
        # An empty tensor shows which dtype the function asks for.
        target = fn(self.offset.new_empty(0, dtype=self.output_dtype or own)).dtype
        if {own, target} == {torch.float32, torch.float64}:
            self._take_in(self._own_entries(), target)

        def never_to_16_bits(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_narrowed = result.dtype != tensor.dtype and result.itemsize < 4
            return tensor.to(result.device) if is_narrowed else result

        super()._apply(never_to_16_bits, recurse)
        self.output_dtype = target if target.itemsize < 4 else None
        if was_meta and not (self.offset.is_meta or self.lambda1.is_meta):
            self.reset_parameters()  # `to_empty` leaves memory uninitialized.
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take_in(self._own_entries())
        self._note_new_state()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            names = self.feature_names and list(self.feature_names)
            metadata = destination._metadata.setdefault(prefix[:-1], {})
            metadata.update(output_dtype=self.output_dtype, feature_names=names)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        stored = {name: state_dict[prefix + name] for name in STORED if prefix + name in state_dict}
        if mismatches := self._mismatches(stored, prefix):
            error_msgs += mismatches  # Torch would report them too, but copy the other entries.
            return
        assigns = local_metadata.get("assign_to_params_buffers", False)
        names = local_metadata.get("feature_names") if stored else None
        self._check_order(names)
        entries = self._changes_on_load(stored, assigns)
        state_dict.update({prefix + name: tensor for name, tensor in entries.items()})
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if assigns:  # The rest of the model takes the dtypes with which it was saved.
            self.output_dtype = local_metadata.get("output_dtype", self.output_dtype)
        if names and (self.feature_names is None or self._names_from_fit):
            self.feature_names, self._names_from_fit = list(names), True
        self._note_new_state()

    def _mismatches(self, stored: dict[str, Tensor], prefix: str) -> list[str]:
        return [
            f"size mismatch for {prefix}{name}: the state has {tensor.shape}, and the layer {shape}"
            for name, tensor in stored.items()
            if tensor.shape != (shape := getattr(self, name).shape)
        ]

    def _check_order(self, names: list[str] | None) -> None:
        if has_moved(names, own := self.feature_names):
            raise RuntimeError(
                f"{self._get_name()}: the state has the features {names!r:.200}, but the layer has "
                f"{own!r:.200}; build the layer with the state's order, or without feature_names"
            )

    def _changes_on_load(self, stored: dict[str, Tensor], assigns: bool) -> dict[str, Tensor]:
        """What to load in place of the stored entries. A partial state is completed by our own."""
        if not all(holds_values(stored[name]) for name in ("version", "std") if name in stored):
            return {}
        version, own = version_of(stored, self._KIND), self._own_entries()
        if not names_in(1) - {"version", "lambda1"} <= set(stored):
            # Most of our own entries stay, so our version must stay too. The exception is a tool
            # that assigns the entries one at a time, because it will go on to replace them all.
            return {"version": own["version"]} if "version" in stored and not assigns else {}
        entries = {name: own[name] for name in names_in(version)}
        entries |= {"version": stored["std"].new_tensor(version)} | stored
        dtype = None if assigns else self.offset.dtype
        changes = changes_to(entries, self._KIND, dtype, self.feature_names)
        if self._clips and version == 1:
            raise RuntimeError(
                f"{self._get_name()}: a state of version 1 lacks the range of its data, so it "
                "cannot clip; fit the layer again, or build it with clip=False"
            )
        return changes
