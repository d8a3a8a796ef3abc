"""Values that change from step to step. `pack` binds them to members, and a recording keeps those current."""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")


class Variable(Generic[T]):
    """Its owner sets `value` before each step. Or `renew` gives it before each replay, after `source`."""

    __slots__ = ("renew", "source", "value")

    def __init__(
        self, value: Any = None, renew: Callable[[], T] | None = None, source: "Variable[Any] | None" = None
    ) -> None:
        self.value: T = value
        self.renew, self.source = renew, source


Varying: TypeAlias = T | Variable[T]  # a parameter that may be given either way


def current(value: Varying[T]) -> T:
    """What a step does with this is fixed in its recording."""
    return value.value if isinstance(value, Variable) else value


@overload
def derived(source: Variable[T], function: Callable[[T], U]) -> Variable[U]: ...
@overload
def derived(source: Varying[T], function: Callable[[T], U]) -> Varying[U]: ...
def derived(source: Varying[T], function: Callable[[T], U]) -> Varying[U]:
    """`function` of the source, in this step and in each replay of it."""
    if isinstance(source, Variable):
        return Variable(function(source.value), lambda: function(source.value), source)
    return function(source)
