"""The notebook front end: `%load_ext tensorsh` adds `%tensor` and `%%tensor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: InteractiveShell) -> None:
    from tensorsh.magics.completion import Matcher
    from tensorsh.magics.inspection import Inspector
    from tensorsh.magics.tensor import TensorMagics

    if TensorMagics.__name__ in shell.magics_manager.registry:
        return  # `%reload_ext` keeps the variables.
    magics = TensorMagics(shell)
    shell.register_magics(magics)
    shell.Completer.custom_matchers.append(Matcher(magics.namespaces).tensorsh)
    magics.output.install()
    if kernel := getattr(shell, "kernel", None):
        kernel.do_inspect = Inspector(magics.namespaces, kernel).do_inspect
