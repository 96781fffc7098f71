from tests.emulator.machine import machine


class CUDADriverError(RuntimeError):
    pass


def ctxGetCurrent():
    """0 until this thread has chosen a device."""
    return machine.thread.device + 1 if machine.thread.has_context else 0
