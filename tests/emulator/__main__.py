"""Run a script or a module as if a GPU were present.

usage: python -m tests.emulator [--sanitize] [--skip-device-work] (SCRIPT | -m MODULE) [ARGS]
"""

import os
import runpy
import sys

from tests.emulator import build, install, machine


def main():
    arguments = sys.argv[1:]
    options = set()
    while arguments and arguments[0] in ("--sanitize", "--skip-device-work"):
        options.add(arguments.pop(0))
    if not arguments or arguments == ["-m"] or (arguments[0].startswith("-") and arguments[0] != "-m"):
        sys.exit(__doc__)
    if "--sanitize" in options and not build.SANITIZING:
        os.execve(sys.executable, sys.orig_argv, build.sanitizer_environment())

    install()
    machine.skip_device_work = "--skip-device-work" in options
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(os.path.abspath(arguments[0])))
        runpy.run_path(arguments[0], run_name="__main__")
    if fault := machine.reset():
        sys.exit(f"A CUDA fault went unnoticed: {fault[1]}")


if __name__ == "__main__":
    main()
