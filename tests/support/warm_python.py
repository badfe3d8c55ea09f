"""Real Python processes that start at once: forks of one that has imported the libraries.

A fork has its own folder, variables, streams and process group, imports agentctl afresh, and ends
as Python does. Only a test of what gets imported, or of the start itself, needs a cold process.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

# SB3's first optimizer imports torch's compiler.
LIBRARIES = (
    *("stable_baselines3", "torch._dynamo", "sqlmodel", "typer", "pydantic.type_adapter"),
    *("sqlalchemy.dialects.sqlite", "filelock", "llvmlite.binding"),
)
PIPE = subprocess.PIPE


class WarmPython:
    """Like `Popen([sys.executable, *arguments], text=True)`, for `-m`, `-c` or a script."""

    def __init__(self, arguments, *, stdout=PIPE, stderr=PIPE, cwd=".", env=None):
        self.args, self.returncode = list(map(str, arguments)), None
        with ExitStack() as theirs:

            def connect(target, our_end="r"):
                if target != PIPE:
                    return None, target
                ends = dict(zip("rw", os.pipe(), strict=True))
                ours = os.fdopen(ends.pop(our_end), our_end)
                (other,) = ends.values()
                theirs.callback(os.close, other)
                return ours, other

            self.stdin, into = connect(PIPE, "w")
            self.stdout, out = connect(stdout)
            self.stderr, err = connect(out if stderr == subprocess.STDOUT else stderr)
            self._line, line = socket.socketpair()
            socket.send_fds(
                _server(), [b"."], [theirs.enter_context(line).fileno(), into, out, err]
            )
        request = [self.args, str(Path(cwd).absolute()), dict(os.environ if env is None else env)]
        self._line.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._receive()
            self._line.close()
        return self.returncode

    def communicate(self, timeout=None):
        texts = [None, None]

        def read(index, stream):
            if stream and not stream.closed:
                with stream:
                    texts[index] = stream.read()

        self.stdin.close()
        streams = enumerate([self.stdout, self.stderr])
        readers = [threading.Thread(target=read, args=each, daemon=True) for each in streams]
        for reader in readers:
            reader.start()
        self.wait(timeout)
        for reader in readers:
            reader.join(timeout)
            if reader.is_alive():
                raise subprocess.TimeoutExpired(self.args, timeout)
        return tuple(texts)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _receive(self):
        number = self._line.recv(16, socket.MSG_WAITALL)
        assert number, "the process that forks warm Pythons has died"
        return int(number)


def run_python(*arguments, timeout=300, **options):
    """Like `subprocess.run`, with the output captured as text."""
    process = WarmPython(arguments, **options)
    try:
        out, err = process.communicate(timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@cache
def _server():
    ours, theirs = socket.socketpair()
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    # Forks keep its `sys.stdout` and `sys.stderr`, which have to know that they cannot seek.
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__], cwd=Path(__file__).parent, env=variables, **streams
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_on_request():
    """Returns only in a fork, with its arguments, folder and variables."""
    with socket.socket(fileno=os.dup(0)) as tests:
        while descriptors := socket.recv_fds(tests, 1, 4)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
        else:
            os._exit(0)
    with socket.socket(fileno=descriptors.pop(0)) as line, line.makefile() as lines:
        request = json.loads(lines.readline())
        # Only a parent learns how a process has ended, so this one stays behind to tell.
        child = os.fork()
        for number, descriptor in enumerate(descriptors):
            if not child:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if child:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            with suppress(OSError):
                line.sendall(b"%16d" % status)
            os._exit(0)
        os.setsid()
        line.sendall(b"%16d" % os.getpid())
    return request


def _act_as_python(arguments, folder, variables):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    # Or all forks would draw the same numbers. Python reseeds its own generator.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    main = sys.modules["__main__"] = ModuleType("__main__")
    match arguments:
        case ["-m", module, *rest]:
            sys.argv, sys.path[:0] = ["-m", *rest], [folder]
            return runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv, sys.path[:0] = ["-c", *rest], [""]
        case [file, *_]:
            main.__file__ = file
            sys.argv, sys.path[:0] = arguments, [str(Path(file).resolve().parent)]
            code = compile(Path(file).read_bytes(), file, "exec")
    return exec(code, vars(main))  # noqa: S102


if __name__ == "__main__":
    gc.disable()
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    _act_as_python(*_fork_on_request())
