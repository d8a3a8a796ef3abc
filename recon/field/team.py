"""The processes that train one scene together."""

from collections.abc import Sequence

from torch import Tensor


class Team:
    """A team of one, which has nothing to exchange. Every rank must make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, tensor: Tensor) -> None:
        """Replaces `tensor` by its sum over the ranks, with the same bits on each."""

    def sum_rows(self, rows: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """`sum` for tensors that are zero outside this rank's `rows` (int64, distinct); sends only those.

        A row of -1 is padding, in `rows` and in the result.

        Returns the union of all ranks' rows, in the same order on each.
        """
        return rows
