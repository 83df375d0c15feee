"""Shows that a long fit is still at work."""

import logging
import sys
import time
from typing import TYPE_CHECKING, NoReturn

import torch.distributed as dist

if TYPE_CHECKING:
    from tqdm import tqdm

_LOGGER = logging.getLogger("torch_ops")
_QUIET_SECONDS = 2.0


def _is_watched() -> bool:
    """Whether a person is likely to see this process's stderr, in a terminal or a notebook."""
    if dist.is_available() and dist.is_initialized() and dist.get_rank() != 0:
        return False
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts the rows of each pass. After the first seconds it draws a bar and logs each pass."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._passes, self._rows = 1, 0
        self._rows_of_last_pass: int | None = None
        self._bar: tqdm[NoReturn] | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add_rows(self, count: int) -> None:
        self._rows += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._seconds() > _QUIET_SECONDS and _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=f"fit: pass {self._passes}",
                total=self._rows_of_last_pass,
                initial=self._rows,
                unit=" rows",
                unit_scale=True,
                leave=False,
            )

    def end_pass(self) -> None:
        if self._seconds() > _QUIET_SECONDS:
            _LOGGER.info(
                "fit: pass %d over the data ended at %.1f s", self._passes, self._seconds()
            )
        self._passes += 1
        self._rows_of_last_pass, self._rows = self._rows, 0
        if self._bar is not None:
            self._bar.set_description(f"fit: pass {self._passes}", refresh=False)
            self._bar.reset(self._rows_of_last_pass)

    def _seconds(self) -> float:
        return time.monotonic() - self._start
