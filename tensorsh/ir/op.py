"""The record of an op. Calls, help, completion, export, the manual and the tests all read it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack

from tensorsh.compiler.rules import Rule
from tensorsh.ir import ambient

Kind = Literal[
    "elementwise", "cast", "reduction", "view", "opaque", "creation", "update", "foreign"
]
P = ParamSpec("P")
R = TypeVar("R")
# From a call's positional arguments, the name of another built-in that takes the call, or None.
Overload = Callable[..., str | None]


class Definition(Generic[P, R]):
    """A function with a name in the language. Its docstring is its help, and its annotations say
    how its arguments are checked. One that is not `listed` is reached only by syntax or by others.
    """

    takes_complex = False
    overload: Overload | None = None

    def __init__(
        self, function: Callable[P, R], example: str, aliases: Sequence[str], listed: bool
    ) -> None:
        self.function = function
        self.name = function.__name__.rstrip("_")
        self.help = " ".join((function.__doc__ or "").split())
        self.example = example
        self.aliases = aliases
        self.listed = listed

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    def spread(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments, which are kept one for each parameter, as a Python call takes them."""
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += argument
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= argument
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = argument
            else:
                positional.append(argument)
        return positional, keywords


class Traits(TypedDict, total=False):
    rule: Rule  # Gives it operands in the dtype to compute in, and rounds its result.
    on_numbers: Callable[..., Any]  # Exact on numbers, or NotImplemented to go through f64.
    gathers: bool  # Its second parameter, a tuple, may be given as separate arguments.
    itemwise: bool  # A list of tensors goes through it item by item, and is stacked afterwards.
    bound_to_dtype: bool  # It means something else in a wider dtype, as `bitcast` does.
    widened: Callable[..., Any]  # Computes it on widened nodes. It takes the result's dtype first.
    selects: bool  # Each element of its result is one of an operand's, as in any view or update.
    multiplies: bool  # A product of its first two operands, which is in f64 if either one is.
    signs: tuple[int, int]  # It adds its operands with these signs, so it may absorb or cancel.
    never_zero: bool  # Its true result is zero only for an operand that is zero or infinite.
    never_wraps: bool  # Its integer result always fits, even where f64 would say otherwise.
    by_library: bool  # NumPy or CuPy computes it in 64 bits, by steps that it alone knows.
    takes_complex: bool  # By default, only views, updates and creation take complex numbers.
    holomorphic: bool  # It takes them, and its derivative holds for them once it is conjugated.
    overload: Overload  # For operands that are not tensors, such as collections.
    draws: Callable[..., bool]  # Whether this call's last argument is to be a new random u64.
    forwards: bool  # It only hands its arguments on to a more general op, as `conv2d` does.
    lowering: Callable[..., Any]  # A composite's way to primitives, in place of `inlined`.
    listed: bool


class Op(Definition[P, R]):
    """A pure function of tensors.

    `function` takes nodes and builds primitives or, in a composite, takes tensors and calls other
    ops. Running it on placeholders is also the op's inference. Calling the op applies it.
    """

    def __init__(
        self,
        function: Callable[P, R],
        kind: Kind,
        example: str,
        aliases: Sequence[str],
        traits: Traits,
        is_composite: bool,
    ) -> None:
        super().__init__(function, example, aliases, traits.get("listed", True))
        self.kind = kind
        self.is_composite = is_composite
        self.rule = traits.get("rule")
        self.on_numbers = traits.get("on_numbers")
        self.gathers = traits.get("gathers", False)
        self.itemwise = traits.get("itemwise", False)
        self.overload = traits.get("overload")
        self.draws = traits.get("draws")
        self.bound_to_dtype = traits.get("bound_to_dtype", False)
        self.widened = traits.get("widened")
        self.selects = traits.get("selects", kind in ("view", "update"))
        self.by_library = traits.get("by_library", False)
        self.holomorphic = traits.get("holomorphic", False)
        moves = kind in ("view", "update", "creation", "foreign")
        self.takes_complex = traits.get("takes_complex", self.holomorphic or moves)
        self.multiplies = traits.get("multiplies", False)
        self.signs = traits.get("signs")
        self.never_zero = traits.get("never_zero", False)
        self.never_wraps = traits.get("never_wraps", False)
        self.forwards = traits.get("forwards", False)
        self.lowering = traits.get("lowering")
        self.foreign: dict[str, str] = {}  # Its spellings, by target.
        self.derivative: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return ambient.caller().call(self, *arguments, **keywords)

    def defvjp(self, derivative: Callable[..., Any]) -> None:
        """Give the op its derivative. A composite without one has that of its decomposition.

        It takes `dy`, the result `y` and the op's arguments, and gives the gradient of the first
        argument, or a tuple for the first few. None is zero. `autodiff` undoes broadcasting and
        promotion, and broadcasts a gradient that is too small.
        """
        self.derivative = derivative

    @cached_property
    def lower(self) -> Callable[..., Any]:
        """The op on nodes, under its rule. A composite has only `decompose`."""
        assert not self.is_composite
        function: Any = self.function
        return self.rule.around(function) if self.rule else function


def op(
    kind: Kind, example: str, *aliases: str, **traits: Unpack[Traits]
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Define an op by a function from nodes to nodes."""
    return partial(_define, kind, example, aliases, traits, False)


def composite(
    kind: Kind, example: str, *aliases: str, **traits: Unpack[Traits]
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Define an op by other ops. Whatever does not know its name is given those instead."""
    return partial(_define, kind, example, aliases, traits, True)


def known_as(usual: str = "", **spellings: str) -> Callable[[Op[P, R]], Op[P, R]]:
    """Say how other software writes an op, in the form that `ir.spelling` describes.

    `usual` holds for `numpy`, `torch` and `mindspore` unless they are given, and `numpy` for `jax`.
    `onnx` means what the op means; `onnx_nearest` is ONNX's own way where that differs. A target
    with no spelling gets the op's decomposition or its primitives.
    """

    def record(op: Op[P, R]) -> Op[P, R]:
        op.foreign = dict.fromkeys(("numpy", "torch", "mindspore"), usual) | spellings
        op.foreign.setdefault("jax", op.foreign["numpy"])
        return op

    return record


def _define(
    kind: Kind,
    example: str,
    aliases: Sequence[str],
    traits: Traits,
    is_composite: bool,
    function: Callable[P, R],
) -> Op[P, R]:
    return Op(function, kind, example, aliases, traits, is_composite)


AnyOp = Op[..., Any]
