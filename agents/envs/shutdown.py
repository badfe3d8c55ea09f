"""Closes an env without letting it hang or raise: by then its work is done, and must be kept."""

import signal
import threading
import warnings
from collections.abc import Callable

from agentctl.agents.errors import describe

CLOSE_SECONDS = 10.0
# A run closes hundreds of envs, and one that has hung will hang again.
SECONDS_AFTER_A_HANG = 0.02

_hung: set[type] = set()


class _Overdue(BaseException):
    """Interrupts a `close` that hangs. Not an Exception, so the env's handlers let it through."""


def close_in_time(close: Callable[[], None], kind: type) -> None:
    def close_or_warn() -> None:
        try:
            close()
        except (Exception, SystemExit) as error:
            warnings.warn(f"Closing the env failed with {describe(error)}", stacklevel=1)

    seconds = SECONDS_AFTER_A_HANG if kind in _hung else CLOSE_SECONDS
    # Windows and simulators want to be closed by the thread that opened them, where that can be.
    is_main = threading.current_thread() is threading.main_thread()
    has_alarm = is_main and hasattr(signal, "setitimer") and not signal.getitimer(0)[0]
    has_ended = (_under_alarm if has_alarm else _in_thread)(close_or_warn, seconds)
    if not has_ended and kind not in _hung:
        _hung.add(kind)
        warnings.warn(
            f"{kind.__name__}.close() had not returned after {seconds:g} s, and was given up.",
            stacklevel=1,
        )


def _under_alarm(work: Callable[[], None], seconds: float) -> bool:
    def on_alarm(*_: object) -> None:
        raise _Overdue

    previous = signal.signal(signal.SIGALRM, on_alarm)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            work()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Overdue:
        return False
    finally:
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)
    return True


def _in_thread(work: Callable[[], None], seconds: float) -> bool:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()
