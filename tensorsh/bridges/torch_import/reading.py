"""A file of `torch.export.save` as a model. Its weights stay in the file until they are needed."""

from __future__ import annotations

from tensorsh.bridges.models.model import Model
from tensorsh.bridges.torch_import.building import Unsupported, build, rewritten
from tensorsh.bridges.torch_import.program import Program
from tensorsh.core.errors import TensorshError
from tensorsh.files.formats.pytorch import exported, saved
from tensorsh.files.request import stem
from tensorsh.files.source import Source

_HINT = "save the program after `run_decompositions()`, or pass the module to `tensorsh.model`"
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, StopIteration, RecursionError)


def read_exported(source: Source) -> Model | None:
    """None for a file of `torch.save`."""
    members = saved.members_of(source)
    if not exported.is_exported(members):
        return None
    fields = exported.program(source, members)
    if fields is None:
        raise TensorshError(
            f"{source.path} holds no exported program named `model`",
            "a package of AOTInductor holds only machine code, which tensorsh does not run",
        )
    weights = exported.read(source, members).entries
    try:
        program = Program(fields)
        body = rewritten(program)
        if program.refusals:
            raise Unsupported(source.path, program.refusals, _HINT)
        if missing := [x for x in program.weights.values() if x not in weights]:
            raise source.damaged(f"it lacks the weight `{missing[0]}`")
        return build(stem(source.path), program, body, weights)
    except _MALFORMED as error:
        raise source.damaged(f"its graph is malformed ({error!r:.60})") from None
