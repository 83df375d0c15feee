"""Makes Hugging Face's `from_pretrained` count as a load.

It builds a model on the meta device, and assigns each tensor as an attribute. It marks those that
it has read, leaves the others uninitialized, and leaves an offloaded one on the meta device. At the
end it marks the module. It marks each module of a new model too, where nothing is to be done.
"""

from typing import Any

from .._legacy.states import names_in
from ._loading import version_of
from ._stateful import StatefulLayer

_MARK = "_is_hf_initialized"


class HuggingFaceLayer(StatefulLayer):
    _learnable: bool = True
    _has_assigned_state: bool = False  # whether tensors were assigned, and no load has seen them

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "version" and "version" in self._buffers and self.version.is_meta:
            self._has_assigned_state = True
        super().__setattr__(name, value)
        if name == _MARK and self._has_assigned_state:
            self._finish_loading()

    def _note_new_state(self) -> None:
        super()._note_new_state()
        self._has_assigned_state = False

    def _finish_loading(self) -> None:
        own = self._own_entries()
        read = {name: t for name, t in own.items() if t.is_meta or getattr(t, _MARK, False)}
        if "std" in read and names_in(version_of(read, self._KIND)) <= set(read):
            self._take_in(read)
        else:
            self.reset_parameters()
        self.lambda1.requires_grad_(self._learnable)
        self._note_new_state()
