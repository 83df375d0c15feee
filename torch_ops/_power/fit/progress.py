"""Shows that a long fit is still at work."""

import logging
import os
import sys
import threading
import time

import torch.distributed as dist
from tqdm import tqdm

_LOGGER = logging.getLogger("torch_ops")
_QUIET_SECONDS = 2.0


class _Bar(tqdm):  # type: ignore[type-arg]
    """A bar without tqdm's thread, and without its lock, which fixes how processes are started."""

    monitor_interval = 0
    _lock = threading.RLock()


def _is_watched() -> bool:
    """Whether a person is likely to see this process's stderr, in a terminal or a notebook."""
    if dist.is_available() and dist.is_initialized() and dist.get_rank() != 0:
        return False
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Progress:
    """Counts the rows of each pass. After the first seconds it draws a bar and logs each pass."""

    def __init__(self) -> None:
        self._start, self._passes = time.monotonic(), 1
        self._bar = _Bar(
            desc="fit: pass 1",
            unit=" rows",
            unit_scale=True,
            leave=False,
            delay=_QUIET_SECONDS,
            disable=bool(os.environ.get("TQDM_DISABLE")) or not _is_watched(),
        )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def add_rows(self, count: int) -> None:
        self._bar.update(count)

    def end_pass(self) -> None:
        if (seconds := time.monotonic() - self._start) > _QUIET_SECONDS:
            _LOGGER.info("fit: pass %d over the data ended at %.1f s", self._passes, seconds)
        self._passes += 1
        self._bar.set_description(f"fit: pass {self._passes}", refresh=False)
        # The bar's own `reset` would draw it at once, and start the delay again.
        self._bar.total = self._bar.n
        self._bar.update(-self._bar.n)
