"""The value of an expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins.semantics import operators, pytorch_habits
from tensorsh.language.evaluator.formatting import check_length, formatted
from tensorsh.language.evaluator.scopes import UNSET, Globals, Scope, built_in, unknown_name
from tensorsh.language.syntax import tree
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import Builtin
from tensorsh.runtime.values import Function, describe


class ExpressionEvaluator:
    def __init__(self, context: Context, variables: Globals) -> None:
        self.context = context
        self.variables = variables
        self._rules: dict[type, Callable[[Any, Scope], Any]] = {
            tree.Constant: lambda node, scope: node.value,
            tree.Name: lambda node, scope: self.lookup(node.name, scope),
            tree.Sequence: self._sequence,
            tree.Joined: self._joined,
            tree.Formatted: self._formatted,
            tree.Unary: self._unary,
            tree.Arithmetic: self._arithmetic,
            tree.Comparison: self._comparison,
            tree.Logic: self._logic,
            tree.Conditional: self._conditional,
            tree.Call: self._call,
            tree.Attribute: self._attribute,
            tree.Subscript: self._subscript,
            tree.Slice: self._slice,
        }

    def evaluate(self, node: tree.Expression, scope: Scope) -> Any:
        try:
            return self._rules[type(node)](node, scope)
        except TensorshError as error:
            error.at(node.span)
            raise

    def test(self, node: tree.Expression, scope: Scope) -> bool:
        return self._truth(self.evaluate(node, scope), node)

    def lookup(self, name: str, scope: Scope, called: bool = False) -> Any:
        """The user's names, then borrowed ones, then the built-in. A call skips borrowed data."""
        value = scope.get(name)
        if value is UNSET and self.variables.outside:
            value = self.variables.outside(name, called)
        if value is UNSET and (value := built_in(name)) is UNSET:
            raise unknown_name(name, scope, "function" if called else "name")
        if type(value) is Tensor and value.device is not self.context.runtime.device:
            # A variable follows a switch of device when it is first used.
            follows = self.variables.values.get(name) is value
            value = value.to(self.context.runtime.device)
            if follows:
                self.variables.set(name, value)
        return value

    def _truth(self, value: Any, node: tree.Expression | tree.Link) -> bool:
        try:
            return operators.truth(self.context, value)
        except TensorshError as error:
            error.at(node.span)
            raise

    def _apply(self, link: tree.Link, left: Any, right: Any) -> Any:
        self.context.span = link.span
        try:
            return operators.binary(self.context, link.operator, left, right)
        except TensorshError as error:
            error.at(link.span)
            raise

    def _sequence(self, node: tree.Sequence, scope: Scope) -> Any:
        return node.build(self._spread(node.items, scope))

    def _spread(self, nodes: Iterable[tree.Expression], scope: Scope) -> list[Any]:
        """The value of each node, or its items where it has a `*`."""
        values = []
        for node in nodes:
            if type(node) is not tree.Starred:
                values.append(self.evaluate(node, scope))
                continue
            from tensorsh.language.builtins.semantics.subscripts import all_items

            value = self.evaluate(node.value, scope)
            self.context.span = node.span
            try:
                values += all_items(self.context, value, beside=len(values))
            except TensorshError as error:
                error.at(node.span)
                raise
        return values

    def _joined(self, node: tree.Joined, scope: Scope) -> str:
        texts, length = [], 0
        for part in node.parts:
            texts.append(part if isinstance(part, str) else self.evaluate(part, scope))
            check_length(length := length + len(texts[-1]))
        return "".join(texts)

    def _formatted(self, node: tree.Formatted, scope: Scope) -> str:
        value = self.evaluate(node.value, scope)
        return formatted(value, self._joined(node.spec, scope), node.quoted)

    def _unary(self, node: tree.Unary, scope: Scope) -> Any:
        operand = self.evaluate(node.operand, scope)
        self.context.span = node.span
        return operators.unary(self.context, node.operator, operand)

    def _arithmetic(self, node: tree.Arithmetic, scope: Scope) -> Any:
        value = self.evaluate(node.first, scope)
        for link in node.links:
            value = self._apply(link, value, self.evaluate(link.operand, scope))
        return value

    def _comparison(self, node: tree.Comparison, scope: Scope) -> Any:
        left = self.evaluate(node.first, scope)
        for link in node.links:
            right = self.evaluate(link.operand, scope)
            result = self._apply(link, left, right)
            if len(node.links) > 1 and not self._truth(result, node):
                break
            left = right
        return result

    def _logic(self, node: tree.Logic, scope: Scope) -> Any:
        for operand in node.operands:
            value = self.evaluate(operand, scope)
            if self._truth(value, operand) == (node.operator == "or"):
                break
        return value

    def _conditional(self, node: tree.Conditional, scope: Scope) -> Any:
        return self.evaluate(
            node.then if self.test(node.condition, scope) else node.otherwise, scope
        )

    def _call(self, node: tree.Call, scope: Scope) -> Any:
        callee, arguments, function = node.callee, [], None
        if isinstance(callee, tree.Attribute):
            from tensorsh.language.builtins.semantics.attributes import fields

            owner = self.evaluate(callee.owner, scope)
            function = fields(owner).get(callee.name.name)
            arguments = [] if isinstance(function, Function) else [owner]
        if not isinstance(function, Function):  # A field comes first, as in `fixed.model(x)`.
            function = self.callee(node, scope)
        arguments += self._spread(node.arguments, scope)
        keywords = {name: self.evaluate(value, scope) for name, value in node.keywords}
        if isinstance(function, Builtin) and isinstance(callee, tree.Name | tree.Attribute):
            is_method = isinstance(callee, tree.Attribute)
            name = callee.name if isinstance(callee, tree.Name) else callee.name.name
            if (meant := pytorch_habits.meant(name, arguments, keywords, is_method)) != name:
                function = built_in(meant)
        self.context.span = node.span
        return self.context.call(function, *arguments, **keywords)

    def callee(self, node: tree.Call, scope: Scope) -> Any:
        callee = node.callee
        if not isinstance(callee, tree.Name | tree.Attribute):
            return self.evaluate(callee, scope)
        span, name = callee if isinstance(callee, tree.Name) else callee.name
        if isinstance(callee, tree.Attribute) and not isinstance(scope.get(name), Function):
            function = built_in(name)
            if function is not UNSET:
                return function
        try:
            function = self.lookup(name, scope, called=True)
        except TensorshError as error:
            error.at(span)
            raise
        if not isinstance(function, Function | DType):
            hidden = name in scope.names() and built_in(name) is not UNSET
            hint = (
                f"the variable hides the built-in; `x.{name}()` still reaches it"
                if hidden
                else None
            )
            raise TensorshError(
                f"`{name}` is {describe(function)}, which cannot be called", hint, span
            )
        return function

    def _attribute(self, node: tree.Attribute, scope: Scope) -> Any:
        from tensorsh.language.builtins.semantics.attributes import attribute

        owner = self.evaluate(node.owner, scope)
        self.context.span = node.span
        return attribute(self.context, owner, node.name.name)

    def _subscript(self, node: tree.Subscript, scope: Scope) -> Any:
        from tensorsh.language.builtins.semantics.subscripts import get_item

        owner, key = self.evaluate(node.owner, scope), self.evaluate(node.key, scope)
        self.context.span = node.span
        return get_item(self.context, owner, key)

    def _slice(self, node: tree.Slice, scope: Scope) -> slice:
        return slice(*[part and self.evaluate(part, scope) for part in node.parts])
