"""The `gpuloader` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import gpuloader

COMMANDS = ("demo", "doctor", "inspect", "verify", "preview", "pack", "compile")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuloader", description=gpuloader.__doc__)
    parser.add_argument("--version", action="version", version=gpuloader.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in COMMANDS}
    for name, module in modules.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        return modules[options.command].run(options)
    except (ValueError, RuntimeError, OSError, ImportError, MemoryError) as error:
        command = f"{options.command}: "  # the checks of its own arguments already start with it
        lines = f"gpuloader {command}{str(error).removeprefix(command)}", *getattr(error, "__notes__", ())
        print(*lines, sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
