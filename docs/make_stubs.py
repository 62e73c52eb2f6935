"""Write the type stubs of `tensorsh.NAME` and of a tensor's methods from the records.

`python docs/make_reference.py` runs this too.
"""

import builtins
import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import get_type_hints

import tensorsh
from tensorsh.api.names import method_names
from tensorsh.api.signatures import Annotation, docstring, signature
from tensorsh.ir.operators import Operators
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.language.builtins import table
from tensorsh.language.evaluator.scopes import CONSTANTS

PACKAGE = Path(__file__).parents[1] / "tensorsh"

_NOTICE = "# Written by docs/make_stubs.py. Change the op's record instead.\n"
_OVERLAPS = '# mypy: disable-error-code="overload-overlap"\n'  # To mypy, a string is a sequence.
_IMPORTS = """
import builtins
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, overload

from tensorsh.api.types import AnyReport, Array, ArrayLike, CollectionLike, DTypeLike, Path
from tensorsh.core.errors import AssertionFailure as AssertionFailure
from tensorsh.core.errors import TensorshError as TensorshError
"""


def stubs():
    """The text of each file, by its path."""
    return {PACKAGE / "__init__.pyi": _package(), PACKAGE / "ir" / "methods.pyi": _methods()}


def _package():
    classes = {}  # The declaration of each class that a signature names.

    def name_of(kind):
        name = kind.__name__
        if name == "Sequence" or name in tensorsh.__all__ or kind.__module__ == "builtins":
            return name
        fields = get_type_hints(kind) if hasattr(kind, "_fields") else {}
        if Node in fields.values():
            body = "".join(f"    {field}: Tensor\n" for field in fields)
            classes[name] = f"\nclass {name}(NamedTuple):\n{body}"
        else:
            module = "collections.abc" if kind is Iterable else kind.__module__
            classes[name] = f"from {module} import {name}\n"
        return name

    functions = [
        _function(builtin, name_of) if name == builtin.name else f"{name} = {builtin.name}\n"
        for name, builtin in table.everything().items()
    ]
    homes = [f"from tensorsh.{home} import {x} as {x}\n" for x, home in tensorsh._HOMES.items()]
    constants = [f"{name}: {_qualified(type(x).__name__)}\n" for name, x in CONSTANTS.items()]
    declared = sorted(classes.values(), key=lambda text: (text.startswith("\n"), text))
    head = [
        _NOTICE,
        _OVERLAPS,
        _IMPORTS,
        *homes,
        *declared,
        "\n__version__: builtins.str\n",
        *constants,
    ]
    return "\n".join(["".join(head), *functions])


def _function(builtin, name_of):
    """With an overload for the built-in that takes over on a collection, if there is one."""
    forms = [signature(builtin.definition, name_of)]
    if variant := table.find(f"{builtin.name}_collection"):
        form = signature(variant.definition, name_of)
        first, *others = form.parameters.values()
        first = first.replace(annotation=Annotation("CollectionLike"))
        forms.insert(0, form.replace(parameters=[first, *others]))
    help = docstring(builtin).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    body = "\n".join(f"    {line}".rstrip() for line in f'"""{help}\n"""'.split("\n"))
    decorator = "@overload\n" * (len(forms) > 1)
    return "".join(f"{decorator}def {builtin.name}{_header(form)}:\n{body}\n" for form in forms)


def _header(form):
    parameters = [
        x.replace(annotation=_qualified(x.annotation), default=_default(x.default))
        for x in form.parameters.values()
    ]
    result = _qualified(form.return_annotation)
    return str(form.replace(parameters=parameters, return_annotation=result))


def _default(value):
    plain = value is inspect.Parameter.empty or isinstance(value, int | float | str | tuple | None)
    return value if plain or repr(value) in CONSTANTS else Annotation("...")


def _qualified(annotation):
    """Built-ins such as `int` and `str` hide Python's in the stub."""
    hidden = "|".join(name for name in (*CONSTANTS, *table.everything()) if name in vars(builtins))
    return Annotation(re.sub(rf"(?<!')\b({hidden})\b(?!')", r"builtins.\1", annotation))


def _methods():
    own, records = {*vars(Tensor), *vars(Operators)}, table.everything()
    lines = [f"    {x} = tensorsh.{records[x].name}\n" for x in method_names() if x not in own]
    return f"{_NOTICE}\nimport tensorsh\n\nclass Methods:\n{''.join(lines)}"
