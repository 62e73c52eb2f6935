"""Write docs/reference.md from the registry, running each example, and the type stubs.

python docs/make_reference.py
"""

import re
from pathlib import Path

from tensorsh import Session
from tensorsh.language.commands import all_commands
from tensorsh.language.commands.examples import transcript
from tensorsh.language.commands.help import synopsis, title_of, topics
from tensorsh.render.layout import Display

PAGE = Path(__file__).with_name("reference.md")

_INTRODUCTION = """\
# Reference

<!-- Written by docs/make_reference.py. Change the function's docstring or example instead. -->

Every function and command. `:help NAME` shows the same in the shell. Any function can also be
called as a method: `x.f(a)` is `f(x, a)`. Each example starts in a fresh session.
"""


def reference():
    index = [
        (_link(title_of(topic)), " ".join(_link(f"`{f.name}`") for f in functions))
        for topic, functions in topics().items()
    ]
    commands = [(f"`{synopsis(command)}`", command.help) for command in all_commands().values()]
    parts = [_INTRODUCTION, _table(("Topic", "Functions"), index)]
    parts += ["## Commands\n", _table(("Command", "What it does"), commands)]
    for topic, functions in topics().items():
        parts += [f"## {title_of(topic)}\n", *map(_entry, functions)]
    return "\n".join(parts)


def _entry(function):
    aliases = ", ".join(f"`{alias}`" for alias in function.definition.aliases)
    help = function.help + f" Also called {aliases}." * bool(aliases)
    shown = "\n".join(
        line.text.rstrip() for line in transcript(Session, function.definition.example, Display())
    )
    return f"### {function.name}\n\n`{function.signature}`\n\n{help}\n\n```text\n{shown}\n```\n"


def _table(header, rows):
    lines = [header, ("---", "---"), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _link(heading):
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


if __name__ == "__main__":
    from make_stubs import stubs

    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
    PAGE.write_text(reference(), encoding="utf-8")
