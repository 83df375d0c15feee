import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from helpers import LOOPBACK, run


def test_two_ranks_on_loopback(tmp_path):
    script = Path(__file__).with_name("two_ranks.py")

    def start(rank):
        command = [sys.executable, script, str(rank), tmp_path / "store"]
        run(command, env=LOOPBACK)

    with ThreadPoolExecutor(2) as pool:
        failures = [future.exception() for future in [pool.submit(start, rank) for rank in (0, 1)]]
    assert not any(failures), "\n".join(map(str, failures))
