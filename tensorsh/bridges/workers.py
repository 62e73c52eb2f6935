"""Worker processes: one for each framework and device, kept warm, and replaced when one dies."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorsh.bridges.adapters.__main__ import PROTOCOL
from tensorsh.core.errors import TensorshError

_SCRIPT = Path(__file__).parent / "adapters" / "__main__.py"
_LEAST_START_SECONDS = 180.0  # Importing a framework is slow, and is not what a limit is set for.


class WorkerLost(TensorshError):
    """A worker crashed, hung or never started."""


class Worker:
    def __init__(self, python: str, framework: str, device: str) -> None:
        self.version: str | None = None
        self._lock = threading.Lock()
        # Frameworks leave caches and logs wherever they run.
        self._folder = tempfile.TemporaryDirectory(prefix="tensorsh-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        try:
            with self._log.open("wb") as log:
                self.process = subprocess.Popen(
                    [python, str(_SCRIPT), f"on_{framework}", device],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder.name,
                    start_new_session=True,  # Ctrl-C at the prompt is not meant for it.
                )
        except (OSError, ValueError) as error:
            self._folder.cleanup()
            reason = getattr(error, "strerror", None) or error
            raise WorkerLost(f"cannot run {python}: {reason}") from None

    def ask(self, request: dict[str, Any], seconds: float) -> tuple[str, Any]:
        """The kind of the answer, and its content. See `adapters.__main__`."""
        with self._lock:
            if self.version is None:
                kind, content = self._exchange(None, max(seconds, _LEAST_START_SECONDS))
                if kind != "started":
                    self.stop()
                    raise WorkerLost(f"cannot start: {content}")
                self.version = content
            return self._exchange(request, seconds)

    def kill(self) -> None:
        """End the process, and any compiler that it has started."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):  # It may have just ended.
                os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        with suppress(OSError), self.process:  # Leaving closes its pipes, and waits for it.
            pass
        self._folder.cleanup()

    def _exchange(self, request: dict[str, Any] | None, seconds: float) -> tuple[str, Any]:
        assert self.process.stdin and self.process.stdout
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            if request is not None:
                pickle.dump(request, self.process.stdin, PROTOCOL)
                self.process.stdin.flush()
            answer: tuple[str, Any] = pickle.load(self.process.stdout)
            return answer
        except Exception:
            cause = f"no answer within {seconds:g} s" if late.is_set() else self._cause_of_death()
            self.stop()
            raise WorkerLost(cause) from None
        except BaseException:
            self.stop()  # Its answer would otherwise be taken for that of the next request.
            raise
        finally:
            timer.cancel()

    def _cause_of_death(self) -> str:
        try:
            status = self.process.wait(5)
        except subprocess.TimeoutExpired:
            return "the process does not answer as a Python worker would"
        if status < 0:
            name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
            return f"the process died of {name}"
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"the process ended with status {status}" + (f": {last_words}" if last_words else "")


_warm: dict[tuple[str, str, str], Worker] = {}
_pool_lock = threading.Lock()


def worker_for(python: str, framework: str, device: str) -> Worker:
    key = (python, framework, device)
    with _pool_lock:
        if key in _warm and _warm[key].process.poll() is not None:
            _warm.pop(key).stop()
        if key not in _warm:
            _warm[key] = Worker(*key)
        return _warm[key]


def kill_busy() -> None:
    """After an interrupt: end the workers that are in the middle of a request."""
    for worker in list(_warm.values()):
        if worker._lock.locked():
            worker.kill()


@atexit.register
def stop_all() -> None:
    while _warm:
        _warm.popitem()[1].stop()
