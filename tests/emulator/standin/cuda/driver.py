from tests.emulator.machine import CUDARuntimeError, machine


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        cause, machine.thread.driver_error = machine.thread.driver_error, None
        if cause and not isinstance(cause, CUDARuntimeError):
            raise cause  # such as Ctrl-C, which could not pass through C
        super().__init__(str(cause or status))
        self.status = status
