"""A graph of named ops as ONNX nodes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tensorsh.bridges.onnx_model import primitives
from tensorsh.bridges.onnx_model.builder import Builder, Value, accepted, formal
from tensorsh.bridges.translation import Missing, Translator
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, as_node, result_dtype
from tensorsh.core import dim
from tensorsh.core.arithmetic import NATIVE
from tensorsh.core.dim import Atom, Dim, DynamicSizeError
from tensorsh.core.dtypes import DType, bool_, f16, f32, f64, i32, i64, u64
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.lowering import lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.spelling import Spelling
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, topological
from tensorsh.runtime.context import Context

_INDICES = ("index", "indices")  # The parameters that hold indices and not data.
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")  # Runtimes add up f16 products in f32.
_NUMBER_DTYPES = {bool: bool_, int: i64, float: f64}


class Writer(Translator[Value]):
    """With `literal`, each op is ONNX's nearest, as it is, and tensors from outside are inputs.
    If not, each op keeps its meaning, and those tensors are constants."""

    target = "ONNX"
    primitive_spellings = ("onnx", "onnx_nearest")  # A primitive has no edge cases to differ in.

    def __init__(self, context: Context, literal: bool) -> None:
        super().__init__(context)
        self.op_spellings = ("onnx_nearest", "onnx") if literal else ("onnx",)
        self.literal = literal
        self.graph = Builder(self._size)
        self.inputs: dict[str, Tensor] = {}
        self._axes: dict[str, tuple[Value, int]] = {}  # Where each named size is first found.
        self._sizes: dict[tuple[str, DType], Value] = {}

    def add_input(self, name: str, x: Tensor) -> Value:
        self.inputs[name] = x
        value = self.written[self.node(x)] = Value(self.graph, name, x.dtype)
        for axis, size in enumerate(x.shape):
            self._axes.setdefault(repr(size), (value, axis))
        return value

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        lowered = lower(op, arguments, self.runtime.device, NATIVE)[0]
        if any(x.dtype.is_complex for x in topological(lowered.outputs)):
            raise Missing(f"no complex arithmetic in ONNX, which `{op.name}` needs here")
        before, self.graph.prefix = self.graph.prefix, site.name or self.graph.prefix
        try:
            return super().apply(op, arguments, site)
        finally:
            self.graph.prefix = before

    def tensor(self, x: Tensor) -> Value:
        if self.literal:
            return self.add_input(f"x{len(self.inputs)}", x)
        return self.graph.constant(x.stored(), x.dtype)

    def leaf(self, node: Node) -> Value:
        if node.op == "index":
            return primitives.positions(node, self.graph.scalar)
        if node.op == "constant":
            return self.graph.constant(node.data, node.dtype)
        if node.op == "literal":
            return self.graph.scalar(node.value, node.dtype)
        if not node.shape:
            return self.graph.scalar(node.sizes[0], node.dtype)
        return self.graph.vector(node.sizes, node.dtype).op("Reshape", node.shape)

    def needs(self, node: Node) -> Sequence[Node]:
        found = primitives.without_bits(node)
        return found[1] if found else node.args

    def primitive(self, node: Node) -> Value:
        operands = [self.written[x] for x in self.needs(node)]
        if found := primitives.without_bits(node):
            return found[0](*operands)
        if node.op in primitives.ON_VALUES:
            return primitives.ON_VALUES[node.op](*operands)
        if node.op in primitives.ON_NODES:
            return primitives.ON_NODES[node.op](node, *operands)
        return super().primitive(node).to(node.dtype)

    def spell(
        self, spelling: Spelling, fields: dict[str, Any], count: int | None, is_primitive: bool
    ) -> list[Value]:
        result, as_is = fields["result"].dtype, self.literal and not is_primitive
        data = [x for name, x in fields.items() if name not in (*_INDICES, "condition", "result")]
        operands = list(leaves(data[:1] if spelling.op.kind == "update" else data, Operand))
        indices = [fields[name] for name in _INDICES if name in fields]
        calls = (x.func for x in ast.walk(spelling.tree) if isinstance(x, ast.Call))
        kinds = [x.id for x in calls if isinstance(x, ast.Name) and x.id[0].isupper()]
        dtype = self._operand_dtype(spelling.op, kinds, operands, result, as_is)
        nodes = {kind: partial(self._node, dtype, indices, as_is, kind) for kind in kinds}
        made = spelling.evaluate(spelling.tree, fields | nodes)
        first, *others = made if isinstance(made, list) else [made]
        # ONNX's own dtype is its answer, as is that of any framework.
        return [first if as_is else first.to(result), *others]

    def _operand_dtype(
        self, op: AnyOp, kinds: list[str], operands: list[Operand], result: DType, as_is: bool
    ) -> DType:
        """The dtype that an op computes in, as these ONNX ops."""
        common, data = result_dtype(*operands), [(kind, kind == "Where") for kind in kinds]
        alike = common.is_float == result.is_float and common is not bool_
        if op.kind == "cast" or (as_is and alike and common in accepted(*data[-1])):
            return common
        whole = result.is_integer and not common.is_float and common is not u64
        dtype = result if result.is_float or whole else common
        # An op that takes strings can only be moving its data.
        moves = result is not bool_ and all("tensor(string)" in formal(*x).types for x in data)
        single = len(kinds) == 1 and (op.kind == "elementwise" or kinds[0] in _PRODUCTS)
        stays = moves or (single and all(getattr(x, "dtype", None) is f16 for x in operands))
        return f32 if dtype.is_narrow and not stays and not as_is else dtype

    def _node(
        self,
        data: DType,
        indices: list[Node],
        as_is: bool,
        kind: str,
        /,
        *inputs: Any,
        **attributes: Any,
    ) -> Any:
        def operand(position: int, x: Any) -> Any:
            if kind == "Expand" and not position and isinstance(x, int):
                x = WeakScalars([x])
            if not isinstance(x, Operand):
                return x
            takes = accepted(kind, position)
            is_index = takes <= {i32, i64} or (x in indices and kind == "Reshape")
            dtype = bool_ if takes == {bool_} else i64 if is_index else data
            if as_is and isinstance(x, Node):
                return self.value(x).to(dtype)
            return self.value(as_node(x, dtype))

        if any(isinstance(x, Dim) for x in leaves(list(attributes.values()))):
            raise Missing(f"{kind} with a dynamic attribute")
        values = self.graph.node(
            kind, list(map(operand, range(len(inputs)), inputs)), attributes, as_is
        )
        return values if len(values) > 1 else values[0]

    def _size(self, size: Dim, dtype: DType) -> Value:
        """Where a float is wanted, it is computed in f64, so that it cannot overflow."""
        key = (size.text, dtype)
        if key not in self._sizes:
            inner = f64 if dtype.is_float else i64
            if size.atom:
                self._sizes[key] = self._atom(size.atom).to(dtype)
            else:
                terms = [self._term(atoms, c, inner) for atoms, c in size.terms.items()]
                self._sizes[key] = reduce(Value.__add__, terms).to(dtype)
        return self._sizes[key]

    def _term(self, atoms: tuple[Atom, ...], coefficient: int, dtype: DType) -> Value:
        degree = max(map(atoms.count, atoms), default=0)
        if dtype is i64 and abs(coefficient) << 16 * degree > i64.max:
            raise DynamicSizeError("this arithmetic on a dynamic size would overflow 64 bits")
        factors = [self._size(Dim({(atom,): 1}, atom.kind), dtype) for atom in atoms]
        factors += [self.graph.scalar(coefficient, dtype)] * (coefficient != 1 or not atoms)
        return reduce(Value.__mul__, factors)

    def _atom(self, atom: Atom) -> Value:
        if not atom.operands:
            x, axis = self._axes[atom.text]
            return x.op("Shape").op("Gather", axis)
        if atom.kind is int and atom.function in ("broadcast", *dim.ARITHMETIC):
            return self._on_integers(atom)
        # Any other function goes as the op that it is, on scalars.
        wide = f64 if float in (atom.kind, *map(dim.kind_of, atom.operands)) else i64

        def scalar(x: Dim) -> Tensor:
            own = bool_ if x.kind is bool else wide
            return self.placeholder(Node("input", (), own), self._size(x, own))

        arguments = replaced(list(atom.operands), Dim, scalar)
        dtype = _NUMBER_DTYPES[atom.kind]
        if atom.function not in ("int", "float"):
            arguments = [self.context.apply(atom.function, *arguments)]
        return self.value(as_node(self.node(arguments[0]), dtype))

    def _on_integers(self, atom: Atom) -> Value:
        a, b = map(self.graph.scalar, atom.operands)
        if atom.function == "broadcast":
            return a.eq(1).where(b, a)
        if atom.function in ("maximum", "minimum"):
            return a.op(atom.function[:3].title(), b)
        if type(atom.operands[1]) is Dim:  # A lowering divides by a size that may be 0.
            b = b + b.eq(0).to(i64)
        if atom.function == "remainder":
            return a.op("Mod", b)
        return (a if atom.is_nonnegative else a - a.op("Mod", b)) / b
