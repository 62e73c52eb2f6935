"""An explanation and its steps, as data."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Findings, Report
from tensorsh.diagnosis.explanation.errors import Error, Sides, ulps
from tensorsh.diagnosis.explanation.hazards import Hazard
from tensorsh.diagnosis.measures.scanning import index_of
from tensorsh.ir.interpreter import Frame, Site
from tensorsh.kernels.node import Shape


class Step(Report):
    number: int
    op: str
    name: str  # In a model.
    source: str  # Its text, or else the op's name.
    path: str  # The calls, iterations and modules that it is inside.
    derivative: bool
    operands: tuple[int, ...]  # The numbers of the steps that it reads.
    dtype: DType
    shape: Shape
    rel_l2: float
    inherited: float  # The error of the operand that its own error comes from.
    peak: float
    headroom: float
    hazard: str
    at: Shape  # The first element with the hazard, or else the worst.
    value: float
    shadow: float
    ulp: float
    _norm: float  # The L2 norm of its shadow.
    _site: Site
    _levels: tuple[Level, ...]
    _hazard: Hazard | None
    _masked: bool  # Whether its largest values are those of an attention mask.


class Cause(NamedTuple):
    step: Step
    by_hazard: bool  # Whether the step's hazard does the damage, and is not just there as well.
    repeated: bool = False  # Whether it takes many runs of the step.


class Explanation(Findings):
    value: Any
    culprit: str
    source: str
    hazard: str
    path: str
    rel_l2: float
    unmeasured: str
    steps: int
    trace: tuple[Step, ...]
    _culprit: Cause | None
    _first: Step | None  # The first hazard.
    _result: Step | None
    _damaged: bool
    _depth: int | None


class Level(NamedTuple):
    """A call, an iteration or a module, by which steps are folded."""

    label: str
    layer: str = ""  # Which of a row of layers it is, if it is one.
    frame: Frame | None = None


def new_step(op: str, site: Site, sides: Sides, error: Error, hazard: Hazard | None) -> Step:
    """Its place among the other steps is for the caller to fill in."""
    dtype, levels = sides.dtype, levels_of(site)
    position = hazard.position if hazard else error.worst
    value, shadow = sides.got[position].item(), sides.want[position].item()
    return Step(
        number=0,
        op=op,
        name=site.name,
        source=site.span.text if site.span else op,
        path=" > ".join(level.label for level in levels),
        derivative=site.derivative,
        operands=(),
        dtype=dtype,
        shape=sides.shape,
        rel_l2=error.rel_l2,
        inherited=0.0,
        peak=error.peak,
        headroom=dtype.max / error.peak if error.peak else math.inf,
        hazard=hazard.kind if hazard else "",
        at=index_of(position // (1 + dtype.is_complex), sides.shape),
        value=value,
        shadow=shadow,
        ulp=ulps(value, shadow, dtype),
        _norm=error.norm,
        _site=site,
        _levels=levels,
        _hazard=hazard,
        _masked=error.masked,
    )


def levels_of(site: Site) -> tuple[Level, ...]:
    backward = (Level("derivative"),) * site.derivative
    return (*backward, *map(_level, site.frames), *_modules(site.name))


def _level(frame: Frame) -> Level:
    if frame.iteration is None:
        return Level(frame.name, "", frame)
    label = ", ".join(f"{name} = {value!r:.40}" for name, value in frame.variables)
    if not label:
        return Level(f"{frame.name} #{frame.iteration}", str(frame.iteration), frame)
    return Level(label, f"{frame.variables[0][1]!s:.8}" or "''", frame)


@lru_cache(maxsize=4096)
def _modules(name: str) -> tuple[Level, ...]:
    """An ONNX node's name ends in the node's own. In a module path, a number joins its list."""
    parts = name.split("/")[:-1] if "/" in name else re.split(r"\.(?!\d+(?:\.|$))", name)
    numbered = (re.search(r"\.(\d+)$", part) for part in parts)
    return tuple(Level(x, k[1] if k else "") for x, k in zip(parts, numbered, strict=True) if x)
