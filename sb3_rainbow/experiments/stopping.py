"""Ctrl-C, and the signals by which schedulers and closing terminals say the same."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

STOPPED_STATUS = 130
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_ECHO_SECONDS = 1.0  # Launchers pass on a Ctrl-C that the terminal has already sent.


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], Any] = signal.default_int_handler) -> Iterator[None]:
    """By default, each of them raises KeyboardInterrupt."""
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not is_under_nohup:
                    previous = signal.signal(number, handler)
                    handlers.callback(signal.signal, number, previous)
        yield


class StopRequest:
    """A handler that lets the step end, so that what is saved is consistent. Only a second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.made = False
        self._first_ctrl_c: float | None = None
        self._waits = True

    def __call__(self, number: int = signal.SIGTERM, frame: Any = None) -> None:
        self.made = True
        if number == signal.SIGINT:
            self._first_ctrl_c = self._first_ctrl_c or time.monotonic()
            if time.monotonic() - self._first_ctrl_c > _ECHO_SECONDS:
                raise KeyboardInterrupt
        if not self._waits:
            self._waits = True
            raise KeyboardInterrupt

    def cut_short(self, work: Callable[[], Any]) -> Any:
        """The result of work that leaves the run as it is, or None as soon as a stop is requested."""
        try:
            self._waits = False
            try:
                return None if self.made else work()
            finally:
                self._waits = True
        except KeyboardInterrupt:
            self.made = True
            return None
