from tests.emulator.machine import machine

available = True


def RangePush(message, id_color=-1):
    machine.thread.ranges += 1


def RangePop():
    if not machine.thread.ranges:
        raise RuntimeError("RangePop without a RangePush in this thread")
    machine.thread.ranges -= 1
