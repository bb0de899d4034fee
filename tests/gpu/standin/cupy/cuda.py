import threading
from collections import deque
from types import SimpleNamespace

from . import scene

_thread = threading.local()
_lock = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Device:
    def __init__(self, device):
        self.id = device

    def use(self):
        if self.id >= scene.setting("cards", 2):
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _thread.device = self.id


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.pending = None, 0

    def synchronize(self):
        with _lock:
            while self.pending:
                self.stream.queue.popleft()()


class Stream:
    def __init__(self, non_blocking=False):
        self.queue = deque()

    def record(self, event=None):
        event = event or Event()

        def reached():
            event.pending -= 1

        with _lock:
            event.stream, event.pending = self, event.pending + 1
            self.queue.append(reached)
        return event

    def wait_event(self, event):
        if self is _current:  # whose kernels run as they are launched
            event.synchronize()
        else:
            self.queue.append(event.synchronize)

    def synchronize(self):
        self.record().synchronize()


_current = Stream()


def get_current_stream():
    return _current


def alloc_pinned_memory(size):
    return bytearray(size)


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: getattr(_thread, "device", 0),
    getDeviceCount=lambda: scene.setting("cards", 2),
    getDeviceProperties=lambda device: {"name": b"Stand-in"},
    memGetInfo=lambda: (scene.setting("reported", 2**30), 2**40),
)
