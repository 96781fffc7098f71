from tests.emulator.build import CompileException  # noqa: F401
