"""One record for each built-in. Calls, help, completion, the manual and the tests all read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from tensorsh.compiler.constants import WeakScalars, flatten_nest
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.runtime.context import NUMBER_TYPES, Applied, Context, Function
from tensorsh.runtime.runtime import Runtime

if TYPE_CHECKING:
    from tensorsh.compiler.rules import Rule
    from tensorsh.runtime.arguments import Signature

# Modules of this package, imported in this order until a name is found, to keep start-up short.
TOPICS = {
    "arithmetic": "ops.arithmetic",
    "comparisons": "ops.comparisons",
    "creation": "ops.creation",
    "conversions": "ops.conversions",
    "basics": "language.builtins.basics",
    "elementary": "ops.elementary",
    "floats": "ops.floats",
    "reductions": "ops.reductions",
    "indexing": "ops.indexing",
    "shapes": "ops.shapes",
    "networks": "ops.networks",
    "products": "ops.products",
    "order": "ops.order",
    "random": "language.builtins.random",
    "files": "language.builtins.files",
    "checks": "language.builtins.checks",
    "diagnosis": "language.builtins.diagnosis",
    "quantization": "language.builtins.quantization",
    "plots": "language.builtins.plots",
    "frameworks": "language.builtins.frameworks",
}

# A `host` function takes the context and runs as it is met. The others are ops, which are functions
# from nodes to nodes and so run in either mode on any device.
Kind = Literal["elementwise", "cast", "reduction", "view", "opaque", "creation", "host"]
Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_BUILTINS: dict[str, Builtin] = {}
_unread_topics = list(TOPICS)


class Builtin(Function):
    def __init__(
        self,
        function: Callable[..., Any],
        kind: Kind,
        example: str,
        aliases: Sequence[str],
        rule: Rule | None,
        on_numbers: Callable[..., Any] | None,
        gathers: bool,
        listed: bool,
        on_collections: str | None,
    ) -> None:
        self.name = function.__name__.rstrip("_")
        self.topic = function.__module__.rpartition(".")[2]
        self.help = " ".join((function.__doc__ or "").split())
        self.function = function
        self.kind = kind
        self.example = example
        self.aliases = aliases
        self.rule = rule
        self.on_numbers = on_numbers
        self.gathers = gathers
        self.listed = listed
        self.on_collections = on_collections

    @cached_property
    def parameters(self) -> Signature:
        from tensorsh.runtime.arguments import Signature

        # Under a rule the function is given nodes, but its caller may pass numbers.
        return Signature(self.name, self.function, {"Node": "Operand"} if self.rule else {})

    @property
    def signature(self) -> str:
        return str(self.parameters)

    @cached_property
    def lowering(self) -> Callable[..., Any]:
        return self.rule.around(self.function) if self.rule else self.function

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if self.on_collections and arguments and self._is_collection(arguments[0]):
            return context.apply(self.on_collections, *arguments, **keywords)
        if self.name == "cast" and arguments and _holds_tensors(arguments[0]):
            # Stacked first, the items would be rounded to a common dtype on the way.
            items = [self.call(context, (item, *arguments[1:]), keywords) for item in arguments[0]]
            return context.apply("stack", items)
        if self.gathers and len(arguments) > 2:
            arguments = (arguments[0], tuple(arguments[1:]))
        bound, extra = self.parameters.bind(context, arguments, keywords)
        if self.kind == "host":
            if context.rehearsing:
                raise TensorshError(f"`{self.name}` cannot be rehearsed")
            result = self.function(context, *bound, **extra)
            given = [*arguments, *keywords.values()]
            return context.watch(self.name, given, result) if context.watch else result
        if self.kind == "elementwise" and all(map(_is_plain, bound)):
            result = self._of_numbers(bound)
            return context.watch(self.name, bound, result) if context.watch else result
        result = context.runtime.apply(self.lowering, *bound, label=(self.name, context.span))
        if self.kind == "view" and type(result) is type(bound[0]) is Tensor:
            result.pins = bound[0].pins
        if context.trace is not None:
            named = dict(zip(self.parameters.named, bound, strict=False))
            if self.parameters.rest:
                named[self.parameters.rest.name] = bound[len(named) :]
            context.trace.append(
                Applied(self.name, named, result, context.span, tuple(context.calls))
            )
        return result

    def _is_collection(self, argument: Any) -> bool:
        """To a host function, a path stands for one. To an op, a string may name a dtype."""
        return isinstance(argument, Container) or (type(argument) is str and self.kind == "host")

    def _of_numbers(self, bound: list[Any]) -> Any:
        """An elementwise function of numbers is a number."""
        if self.on_numbers:
            result = self.on_numbers(*[x.values[0] if type(x) is WeakScalars else x for x in bound])
            if result is not NotImplemented:
                return result
        return Runtime(open_device("cpu")).apply(self.lowering, *bound).item()


def _holds_tensors(argument: Any) -> bool:
    return type(argument) in (list, tuple) and Tensor in map(type, flatten_nest(argument)[0])


def _is_plain(argument: Any) -> bool:
    if type(argument) is WeakScalars:
        return not argument.shape
    return argument is None or type(argument) in (*NUMBER_TYPES, str)


def builtin(
    kind: Kind,
    example: str,
    *aliases: str,
    rule: Rule | None = None,
    on_numbers: Callable[..., Any] | None = None,
    gathers: bool = False,
    listed: bool = True,
    on_collections: str | None = None,
) -> Callable[[Implementation], Implementation]:
    """Register a function under its own name, with its docstring as help.

    Its annotations say how arguments are checked (see `arguments.CONVERTERS`).
    `rule` gives it operands in the dtype to compute in, and rounds its result.
    `on_numbers` computes it exactly on numbers, or returns NotImplemented to go through i64 or f64.
    `gathers` lets its second parameter, a tuple, be given as separate arguments.
    One that is not `listed` has no name in the language: syntax or another built-in reaches it.
    `on_collections` names the built-in that takes over when the first argument is a collection.
    """

    def register(function: Implementation) -> Implementation:
        record = Builtin(
            function, kind, example, aliases, rule, on_numbers, gathers, listed, on_collections
        )
        for name in (record.name, *aliases):
            # A module whose import was interrupted registers its own names again.
            assert name not in _BUILTINS or _BUILTINS[name].help == record.help, name
            _BUILTINS[name] = record
        return function

    return register


def find(name: str) -> Builtin | None:
    while name not in _BUILTINS and _unread_topics:
        topic = _unread_topics[0]
        import_module(f"tensorsh.{TOPICS[topic]}")
        if topic in _unread_topics:
            _unread_topics.remove(topic)
    return _BUILTINS.get(name)


def everything() -> Mapping[str, Builtin]:
    """Every built-in that the language has a name for, by each of its names."""
    find("")
    return {name: record for name, record in _BUILTINS.items() if record.listed}
