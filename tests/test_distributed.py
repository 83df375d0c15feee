import sys
from concurrent.futures import ThreadPoolExecutor

from helpers import LOOPBACK, ROOT, run


def test_two_ranks_on_loopback(tmp_path):
    def start(rank):
        command = [sys.executable, ROOT / "tests" / "two_ranks.py", str(rank), tmp_path / "store"]
        run(command, env=LOOPBACK)

    with ThreadPoolExecutor(2) as pool:
        failures = [future.exception() for future in [pool.submit(start, rank) for rank in (0, 1)]]
    assert not any(failures), "\n".join(map(str, failures))
