"""The effect of a statement."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import AssertionFailure, TensorshError
from tensorsh.ir.interpreter import Frame
from tensorsh.language.builtins.semantics import operators
from tensorsh.language.evaluator.expressions import ExpressionEvaluator
from tensorsh.language.evaluator.functions import UserFunction
from tensorsh.language.evaluator.replay import Replayer
from tensorsh.language.evaluator.scopes import Globals, Scope
from tensorsh.language.syntax import tree
from tensorsh.render import to_text
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import describe


class Exit(NamedTuple):
    """Why a block stops early."""

    keyword: str  # return, break or continue
    value: Any = None


class Evaluator(ExpressionEvaluator):
    def __init__(
        self, context: Context, variables: Globals, run_command: Callable[[tree.Command], Any]
    ) -> None:
        super().__init__(context, variables)
        self._run_command = run_command
        self._replayer = Replayer(context, variables, self.evaluate)
        self._effects: dict[type, Callable[[Any, Scope], Exit | None]] = {
            tree.Evaluate: self._evaluate,
            tree.Assign: self._assign,
            tree.Update: self._update,
            tree.Define: self._define,
            tree.Return: lambda node, scope: Exit(
                "return", node.value and self.evaluate(node.value, scope)
            ),
            tree.Jump: lambda node, scope: None if node.keyword == "pass" else Exit(node.keyword),
            tree.If: self._if,
            tree.For: self._for,
            tree.Assert: self._assert,
            tree.Command: self._command,
        }

    def run_block(self, block: tree.Block, scope: Scope) -> Exit | None:
        for statement in block:
            try:
                exit = self._effects[type(statement)](statement, scope)
            except TensorshError as error:
                error.at(statement.span)
                raise
            if scope is self.variables:  # Outside functions, each statement is a graph of its own.
                self.context.runtime.flush()
            if exit:
                return exit
        return None

    def value(self, node: tree.Expression, scope: Scope) -> Any:
        """The value of a statement's whole expression."""
        if scope is self.variables:
            return self._replayer.evaluate(node)
        return self.evaluate(node, scope)

    def _run_body(self, context: Context, body: tree.Block, scope: Scope) -> Any:
        """The ops go to the caller's context, which may be Python's or another session's."""
        own = context is self.context
        evaluator = self if own else Evaluator(context, self.variables, self._run_command)
        exit = evaluator.run_block(body, scope)
        return exit.value if exit else None

    def _evaluate(self, node: tree.Evaluate, scope: Scope) -> None:
        self.evaluate(node.value, scope)

    def _command(self, node: tree.Command, scope: Scope) -> None:
        result = self._run_command(node)
        if result is not None:
            self.context.emit(result)

    def _define(self, node: tree.Define, scope: Scope) -> None:
        defaults = {p.name: self.evaluate(p.default, scope) for p in node.parameters if p.default}
        annotations = {"return": node.result, **{p.name: p.annotation for p in node.parameters}}
        stated = {name: self._stated_dtype(a.dtype, scope) for name, a in annotations.items() if a}
        scope.set(node.name, UserFunction(node, scope, defaults, stated, self._run_body))

    def _stated_dtype(self, name: tree.Name, scope: Scope) -> DType:
        dtype = self.evaluate(name, scope)
        if not isinstance(dtype, DType):
            raise TensorshError(
                f"expected a dtype, found {describe(dtype)}",
                "write it as in `x: f32[n, 3]`",
                name.span,
            )
        return dtype

    def _if(self, node: tree.If, scope: Scope) -> Exit | None:
        for condition, body in node.branches:
            if self.test(condition, scope):
                return self.run_block(body, scope)
        return self.run_block(node.otherwise, scope)

    def _for(self, node: tree.For, scope: Scope) -> Exit | None:
        from tensorsh.language.builtins.semantics.subscripts import items

        iterable = self.evaluate(node.iterable, scope)
        self.context.span = node.iterable.span
        try:
            values = items(self.context, iterable)
        except TensorshError as error:
            error.at(node.iterable.span)
            raise
        context, outer, target = self.context, self.context.frames, node.target.span
        name, names = target.text, _names(node.target)
        for iteration, value in enumerate(values):
            self._store(node.target, value, scope)
            plain = [(k, v) for k in names if type(v := scope.values[k]) in (int, float, str)]
            context.frames = (*outer, Frame(name, target, iteration, tuple(plain)))
            try:
                exit = self.run_block(node.body, scope)
            finally:
                context.frames = outer
            if exit and exit.keyword != "continue":
                return exit if exit.keyword == "return" else None
            self.context.span = node.iterable.span  # Taking a tensor's next row is an op.
        return None

    def _assert(self, node: tree.Assert, scope: Scope) -> None:
        condition, hint = node.condition, None
        if (
            isinstance(condition, tree.Sequence)
            and len(condition.items) == 2
            and condition.build is tuple
        ):
            raise TensorshError(
                "a tuple is always true", "write `assert condition, message`", condition.span
            )
        if isinstance(condition, tree.Comparison) and len(condition.links) == 1:
            (link,) = condition.links
            left, right = self.evaluate(condition.first, scope), self.evaluate(link.operand, scope)
            if self._truth(self._apply(link, left, right), condition):
                return
            sides = f"the left side is {to_text(left)}, and the right side is {to_text(right)}"
            hint = None if "\n" in sides else sides
        elif self.test(condition, scope):
            return
        message = node.message and self.evaluate(node.message, scope)
        detail = (
            ""
            if message is None
            else f": {message if isinstance(message, str) else to_text(message)}"
        )
        raise AssertionFailure(f"assertion failed{detail}", hint, condition.span)

    def _assign(self, node: tree.Assign, scope: Scope) -> None:
        value = self.value(node.value, scope)
        for target in node.targets:
            self._store(target, value, scope)

    def _update(self, node: tree.Update, scope: Scope) -> None:
        from tensorsh.language.builtins.semantics.subscripts import get_item

        variable, keys = self._path(node.target, scope)
        value = self.evaluate(variable, scope)
        for key in keys:
            value = get_item(self.context, value, key)
        change = self.evaluate(node.value, scope)
        self.context.span = node.span
        value = operators.augmented(self.context, node.operator, value, change)
        self._store_at(variable, keys, value, scope)

    def _store(self, target: tree.Expression, value: Any, scope: Scope) -> None:
        if isinstance(target, tree.Name):
            scope.set(target.name, value)
        elif isinstance(target, tree.Sequence):
            self._unpack(target, value, scope)
        else:
            variable, keys = self._path(target, scope)
            self.context.span = target.span
            self._store_at(variable, keys, value, scope)

    def _unpack(self, target: tree.Sequence, value: Any, scope: Scope) -> None:
        from tensorsh.language.builtins.semantics.subscripts import all_items, item_count

        stars = [at for at, part in enumerate(target.items) if isinstance(part, tree.Starred)]
        count, found = len(target.items) - len(stars), item_count(self.context, value)
        if found < count or (found > count and not stars):
            raise TensorshError(
                f"expected {'at least ' * len(stars)}{count} values to unpack, found {found:,}",
                span=target.span,
            )
        values = all_items(self.context, value)
        for at in stars:
            spare = slice(at, at + found - count)
            values[spare] = [tuple(values[spare])]
        for part, item in zip(target.items, values, strict=True):
            self._store(part.value if isinstance(part, tree.Starred) else part, item, scope)

    def _path(self, target: tree.Expression, scope: Scope) -> tuple[tree.Name, list[Any]]:
        """`y[i][j]` as the variable and the values of its keys."""
        if isinstance(target, tree.Name):
            if target.name not in scope.values and scope.parent:
                self.evaluate(target, scope)  # An unknown name has an error of its own.
                raise TensorshError(
                    f"a function cannot change `{target.name}`, which is outside it",
                    "take it as a parameter, and return its new value",
                    target.span,
                )
            return target, []
        assert isinstance(target, tree.Subscript)
        variable, keys = self._path(target.owner, scope)
        return variable, [*keys, self.evaluate(target.key, scope)]

    def _store_at(self, variable: tree.Name, keys: list[Any], value: Any, scope: Scope) -> None:
        from tensorsh.language.builtins.semantics.subscripts import get_item, with_item

        for depth, key in reversed(list(enumerate(keys))):
            reuse = scope.holds_alone(variable.name, keys[:depth])
            owner = self.evaluate(variable, scope)
            for outer in keys[:depth]:
                owner = get_item(self.context, owner, outer)
            value, owner = with_item(self.context, owner, key, value, reuse), None
        scope.set(variable.name, value)


def _names(target: tree.Expression) -> list[str]:
    """The variables that an assignment to this target sets."""
    if isinstance(target, tree.Sequence):
        return [name for item in target.items for name in _names(item)]
    return [target.name] if isinstance(target, tree.Name) else []
