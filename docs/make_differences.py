"""Write docs/differences.md by asking the real frameworks. All six must be there.

TENSORSH_MINDSPORE_PYTHON=path/to/its/environment python docs/make_differences.py
"""

import platform
import sys
import textwrap
from pathlib import Path

import llvmlite.binding as llvm

import tensorsh
from tensorsh.bridges.targets import Settings, variable_for
from tensorsh.render import digits
from tensorsh.render.layout import Display

PAGE = Path(__file__).with_name("differences.md")

TITLES = {
    "tensorsh": "tensorsh",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "mindspore": "MindSpore",
}
QUESTIONS = {
    "Integer division": [
        "i32(-7) // i32(2)",
        "i32(7) // i32(0)",
        "i32(-2**31) // i32(-1)",
        "i32(16777217) // i32(1)",
    ],
    "NaN and the sign of zero": [
        "maximum(f32(nan), f32(1))",
        "max(f32([1, nan, 2]))",
        "relu(f32(nan))",
        "maximum(f32(-0.0), f32(0))",
    ],
    "Casts": [
        "i32(f32(inf))",
        "i32(f32(nan))",
        "u8(f32(300))",
        "f8e4m3(f32(500))",
    ],
    "The ends of a function's range": [
        "mish(f32(-20))",
        "mish(f32(inf))",
        "gelu(f32(-6))",
        "f32(1e-38) / f32(4)",
    ],
    "Accumulators": [
        "sum(ones(10000, bf16))",
        "cumsum(ones(4096, f16))[-1]",
    ],
    "Rewrites of the graph": [
        "(f16(1) + f16(2048)) - f16(2048)",
        "(f32([[1, 2], [3, 4]]).T @ f32([1, 0]))[1]",
    ],
}

_INTRODUCTION = """\
# Where the frameworks differ

<!-- Written by docs/make_differences.py. Change the questions there instead. -->

Each row is the answer of the real frameworks to `:across EXPR`, on the CPU. Type one into the shell
to see yours; [frameworks.md](frameworks.md) explains the command. An answer in **bold** is not
tensorsh's. A dtype is named where it differs, and a mode where a framework's modes disagree.
"""
_FEATURES = {"AVX2": "avx2", "AVX-512": "avx512f", "bf16": "avx512bf16"}


def page(session):
    versions, sections, targets = {}, [], ",".join(f"{name}:cpu" for name in TITLES)
    for heading, questions in QUESTIONS.items():
        lines, errors = [_line(["Expression", *TITLES.values()]), _line(["---"] * 8)], []
        for question in questions:
            rows = session.eval(f":across {question} --on {targets}").rows
            versions |= {_framework(row): row.version for row in rows if row.version}
            lines.append(_line([f"`{question}`", *cells(rows).values()]))
            errors += _errors(question, rows)
        sections += [f"## {heading}", "\n".join(lines), "\n".join(errors)]
    used = ", ".join(f"{TITLES[name]} {version}" for name, version in versions.items())
    setting = (
        f"The answers are those of {used}, on {_machine()}. Other versions and CPUs may answer "
        "otherwise: where the CPU has bf16, OpenVINO's default mode computes f32 in it."
    )
    return "\n\n".join(filter(None, [_INTRODUCTION.strip(), _wrapped(setting), *sections])) + "\n"


def cells(rows):
    """Each framework's answer, as Markdown."""
    own = rows[0]
    answers = {name: {} for name in TITLES}
    for row in rows:
        text = _answer(row, own)
        text = text if text == _answer(own, own) or text.startswith("no ") else f"**{text}**"
        answers[_framework(row)].setdefault(text, row.on.partition(".")[2])
    return {
        name: ", ".join(
            f"{mode}: {text}" if len(found) > 1 else text for text, mode in found.items()
        )
        for name, found in answers.items()
    }


def _answer(row, own):
    if row.formulas:
        return "no op"
    if row.failure:
        if row.failure.startswith("no "):
            return " ".join(row.failure.split()[:2])
        return row.failure if row.failure.startswith("the process") else "error"
    dtype = row.value.dtype
    text = digits.element(row.value.item(), dtype, Display()).text
    return text if own.value is None or own.value.dtype is dtype else f"{text} ({dtype})"


def _errors(question, rows):
    messages = {_framework(row): row.failure for row in rows if _answer(row, rows[0]) == "error"}
    return [
        _wrapped(f"- {TITLES[name]} on `{question}`: `{textwrap.shorten(message, 110)}`", "  ")
        for name, message in messages.items()
    ]


def _framework(row):
    return row.on.partition(".")[0]


def _machine():
    found = llvm.get_host_cpu_features()
    features = [name if found.get(key) else f"no {name}" for name, key in _FEATURES.items()]
    return f"{platform.system()} with an {platform.machine()} CPU ({', '.join(features)})"


def _line(cells):
    return f"| {' | '.join(cells)} |"


def _wrapped(text, indent=""):
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    for name in list(TITLES)[1:]:
        if Settings().python(name) is None:
            sys.exit(f"{TITLES[name]} is missing: install it, or set {variable_for(name)}")
    PAGE.write_text(page(tensorsh.Session()), encoding="utf-8")
