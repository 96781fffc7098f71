"""The `gpuloader` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

import gpuloader
from gpuloader.cli import compile, demo, doctor, inspect, pack, preview, verify

_MODULES = (demo, doctor, inspect, verify, preview, pack, compile)
COMMANDS = {module.__name__.rpartition(".")[2]: module for module in _MODULES}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuloader", description=gpuloader.__doc__)
    parser.add_argument("--version", action="version", version=gpuloader.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        return COMMANDS[options.command].run(options)
    except (ValueError, RuntimeError, OSError, ImportError, MemoryError) as error:
        command = f"{options.command}: "  # the checks of its own arguments already start with it
        print(f"gpuloader {command}{str(error).removeprefix(command)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
