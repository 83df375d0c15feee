"""Data as people hold it, read as tensors.

`Source` reads the data of a fit in small chunks. `table_to_tensor` converts one table at once.
"""

from .chunk import Chunk
from .parts import Key
from .source import Data, Source
from .tables import is_table, table_to_tensor

__all__ = ["Chunk", "Data", "Key", "Source", "is_table", "table_to_tensor"]
