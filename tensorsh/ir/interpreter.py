"""The one entry point of named ops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Span

if TYPE_CHECKING:
    from tensorsh.ir.op import AnyOp, Definition
    from tensorsh.ir.value import Value


class Frame(NamedTuple):
    """A call of a function, or one iteration of a loop."""

    name: str  # The function's name, or the loop's target as written.
    span: Span | None  # The call, or the loop's target.
    iteration: int | None = None  # From 0, or 0 where Python runs the loop. A call has none.
    variables: tuple[tuple[str, float | str], ...] = ()  # The loop variables that are not tensors.


class Site(NamedTuple):
    """Where an op was written."""

    span: Span | None = None
    frames: tuple[Frame, ...] = ()  # The calls and loops that it is inside, outermost first.
    name: str = ""  # In a model: its module's path, "block.6.wo", or its own, "/block.6/wo/MatMul".
    derivative: bool = False  # Whether it is part of the derivative of the op written there.

    @property
    def calls(self) -> tuple[Span, ...]:
        return tuple(frame.span for frame in self.frames if frame.span and frame.iteration is None)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this site to any error that has no location yet."""
        try:
            yield
        except TensorshError as error:
            if self.span and not error.span:
                error.span, error.calls = self.span, list(reversed(self.calls))
            raise


NOWHERE = Site()


class Interpreter(ABC):
    """Gives ops a meaning: it runs them, records them, or follows them in another precision."""

    @abstractmethod
    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        """A tensor, or a tuple of them. There is one argument for each of the op's parameters."""

    def force(self, value: Value) -> None:
        """Compute the data of a value that this interpreter has recorded."""
        raise NotImplementedError

    def apply_to_numbers(
        self, op: AnyOp, arguments: Sequence[Any], site: Site, compute: Callable[..., Any]
    ) -> Any:
        """An elementwise op of numbers alone is a number, which `compute(op, arguments)` gives."""
        return compute(op, arguments)

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        """Run a built-in that is not an op, at once. It may read values and have side effects."""
        return run()

    def escapes(self, value: Value) -> None:  # noqa: B027
        """A user's function is handing this value to another library, where no op follows it."""
