"""Gives each experiment a process of its own.

So Ctrl-C stops it at once, wherever it is, and the caller keeps neither its threads nor its memory, on a GPU or not.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any, Literal

from . import _native

# The child finds this package wherever the caller did.
CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
POLL_SECONDS = 0.1


def call(method: Literal["run", "plan"], arguments: dict[str, Any]) -> Any:
    """Calls a method of `_native.Request(**arguments)` in a new process, and returns or raises what it does."""
    request = pickle.dumps((method, arguments))
    # A terminal gets the progress bars. A notebook replaces `sys.stderr`, and gets the log through that.
    log = None if sys.stderr is sys.__stderr__ else subprocess.PIPE
    command = [sys.executable, "-c", CHILD, *sys.path]
    with tempfile.TemporaryFile() as answer:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=answer, stderr=log, bufsize=0) as child:
            try:
                assert child.stdin
                child.stdin.write(request)
                wait_for(child)
            finally:
                child.terminate()
                wait_for(child)
        if child.returncode != 0:
            cause = signal.strsignal(-child.returncode) if child.returncode < 0 else f"status {child.returncode}"
            raise _native.EngineError(
                f"the engine's process ended early: {cause}\nhint: finished work is kept, and the same call resumes it"
            )
        answer.seek(0)
        result = pickle.load(answer)
    if isinstance(result, Exception):
        raise result
    return result


def wait_for(child: "subprocess.Popen[bytes]") -> None:
    """Passes on the log meanwhile. It polls, since some shells interrupt without a signal."""
    if child.stderr:
        os.set_blocking(child.stderr.fileno(), False)
    has_ended = False
    while not has_ended:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(POLL_SECONDS)
            has_ended = True
        if child.stderr and (text := child.stderr.read()):
            print(text.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def hand_over() -> None:
    """Makes this process the engine's, as if it were the binary."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.start_workers_with([sys.executable, "-m", __package__])


def serve() -> None:
    hand_over()
    method, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_caller, daemon=True).start()
    try:
        result = getattr(_native.Request(**arguments), method)()
    except Exception as error:  # noqa: BLE001 (the caller raises it)
        result = error
    pickle.dump(result, sys.stdout.buffer)


def end_with_caller() -> None:
    """The pipe closes when the caller is killed, as by the restart of a notebook."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
