"""Writes the Python of each page of the manual as a script, in the folder that is given.

A line of a script has the same number as in its page.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def script_of(page: str) -> str:
    pieces = re.split(r"(?<=```python\n)(.*?)(?=```)", page, flags=re.DOTALL)
    # Text and code take turns, and of the text only the line breaks are kept.
    return "".join(piece if i % 2 else "\n" * piece.count("\n") for i, piece in enumerate(pieces))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        (folder / f"{path.stem}_page.py").write_text(script_of(path.read_text()))
