"""Where the shell keeps its files: in the platform's usual folders."""

from __future__ import annotations

import os
import sys

from platformdirs import user_config_dir, user_state_dir

from tensorsh.core.text import printable


def startup_path() -> str:
    return os.path.join(user_config_dir("tensorsh", appauthor=False), "startup.tsh")


def history_path() -> str:
    return os.path.join(user_state_dir("tensorsh", appauthor=False), "history")


def warn(cause: str) -> None:
    print(f"warning: {printable(cause)}", file=sys.stderr)
