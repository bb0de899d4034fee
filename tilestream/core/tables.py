"""Arrow columns whose entries are arrays of one shape, held as fixed-size lists."""

from typing import Any

from tilestream.core.shapes import Array


def as_column(values: Array) -> Any:
    """An array with a row an entry as an Arrow column."""
    import pyarrow as pa

    column = pa.array(values.reshape(-1))
    for length in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def column_values(column: Any) -> Any:
    """A table's column as an array with a row an entry."""
    array, shape = column.combine_chunks(), [len(column)]
    while hasattr(array.type, "list_size"):
        shape.append(array.type.list_size)
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False).reshape(shape)
