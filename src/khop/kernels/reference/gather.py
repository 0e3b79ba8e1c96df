"""Row gathering."""

from torch import Tensor


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return the ``rows`` (R,) of ``table`` (N, ...), of any dtype, as a new tensor (R, ...)."""
    return table.index_select(0, rows)


def put_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """Set the distinct ``rows`` (R,) of ``table`` (N, ...) to ``values`` (R, ...), in place."""
    table.index_copy_(0, rows.long(), values)
