from tests.emulator.machine import machine
from tests.emulator.standin.cuda import runtime


class Device:
    def __init__(self, device=None):
        self.id = runtime.getDevice() if device is None else int(device)

    def __enter__(self):
        outer = machine.thread.device
        if self.id != outer:
            self.use()
        machine.thread.outer_devices.append(outer)
        return self

    def __exit__(self, *error):
        outer = machine.thread.outer_devices.pop()
        if outer != machine.thread.device:
            runtime.setDevice(outer)

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def use(self):
        runtime.setDevice(self.id)

    def synchronize(self):
        runtime.deviceSynchronize()
