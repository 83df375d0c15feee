"""Data as people hold it, read as tensors.

`Source` reads the data of a fit in small chunks. `table_to_tensor` converts one table at once.
"""

from .chunk import Chunk
from .frames import has_moved, has_names, labels_of
from .items import Key
from .source import Data, Source, table_to_tensor

__all__ = [
    "Chunk",
    "Data",
    "Key",
    "Source",
    "has_moved",
    "has_names",
    "labels_of",
    "table_to_tensor",
]
