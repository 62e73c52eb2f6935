"""The notebook front end: `%load_ext tensorsh` adds `%tensor` and `%%tensor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: InteractiveShell) -> None:
    from tensorsh.core.shown import Shown
    from tensorsh.magics.completion import Matcher
    from tensorsh.magics.namespaces import AssignmentWatcher
    from tensorsh.magics.tensor import TensorMagics

    if TensorMagics.__name__ in shell.magics_manager.registry:
        return  # `%reload_ext` should not cost the variables.
    magics = TensorMagics(shell)
    shell.register_magics(magics)
    shell.ast_transformers.append(AssignmentWatcher(magics.namespaces))
    shell.Completer.custom_matchers.append(Matcher(magics.namespaces).tensorsh)
    if shell.display_formatter:
        shell.display_formatter.mimebundle_formatter.for_type(Shown, magics.output.bundle)
