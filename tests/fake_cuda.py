"""Makes the package take a CPU for a CUDA card, with tapes for graphs, so that the code for a card runs anywhere."""

import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch as th
from tape import CaptureError, Tape, _check
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_rainbow.common import devices


class _WarningAtWaits(TorchDispatchMode):
    """As ``set_sync_debug_mode("warn")``."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        try:
            _check(operation, args)
        except CaptureError:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return operation(*args, **(kwargs or {}))


def install(monkeypatch):
    """Returns counts of the captures and replays so far."""
    card = SimpleNamespace(captures=0, replays=0, watcher=None, pinned=None)
    real_empty = th.empty

    class Graph(Tape):
        def replay(self):
            card.replays += 1
            super().replay()

    class Event:
        """A copy to pinned memory has not arrived until someone has waited for it, and none may overtake another."""

        def __init__(self):
            self.is_pending, self.download, card.pinned = False, card.pinned, None

        def record(self, stream=None):
            assert not self.is_pending, "Pinned memory was written while the card might still be reading it."
            self.is_pending = True
            self.arriving = None if stream is None else self.download.clone()
            if stream is not None:
                self.download.fill_(th.nan)

        def synchronize(self):
            if self.is_pending and self.arriving is not None:
                self.download.copy_(self.arriving)
            self.is_pending = False

    @contextmanager
    def graph(tape, stream, capture_error_mode):
        card.captures += 1
        with tape.capture():
            yield

    def empty(*arguments, pin_memory=False, **options):
        tensor = real_empty(*arguments, **options)
        card.pinned = tensor if pin_memory else card.pinned
        return tensor

    def set_sync_debug_mode(mode):
        if mode == "warn":
            card.watcher = _WarningAtWaits().__enter__()
        else:
            card.watcher.__exit__(None, None, None)

    monkeypatch.setattr(devices, "is_cuda", lambda device: True)
    monkeypatch.setattr(devices, "is_host", lambda device: False)
    monkeypatch.setattr(th, "empty", empty)
    replacements = {"CUDAGraph": Graph, "graph": graph, "Event": Event, "Stream": object}
    replacements |= {"device": lambda device: nullcontext(), "current_stream": lambda device: object()}
    replacements |= {"get_sync_debug_mode": lambda: 0, "set_sync_debug_mode": set_sync_debug_mode}
    for name, replacement in replacements.items():
        monkeypatch.setattr(th.cuda, name, replacement)
    for module in (th.optim.Adam, th.optim.RMSprop):  # These refuse capturable=True on a CPU.
        monkeypatch.setitem(module.__init__.__globals__, "_get_capturable_supported_devices", lambda **_: ["cpu"])
    return card
