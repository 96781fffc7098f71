"""Numba's compiler without the work whose result is never used. A first run is mostly this compiler's time."""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, typed_passes

from gpuloader.native import notice


class _LinkedLibrary(codegen.JITCodeLibrary):
    """Code that is only linked into its callers, which optimise it and make its machine code anyway."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class Called(compiler.Compiler):
    """For functions that Python calls."""

    library_class: type = codegen.JITCodeLibrary

    def define_pipelines(self) -> list[Any]:
        notice.give_if_slow()
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        # That pass fuses expressions on whole arrays, and is slow to find that there are none.
        pipeline.passes = [step for step in pipeline.passes if step[0] is not typed_passes.NopythonRewrites]
        pipeline.finalize()
        return [pipeline]


class Linked(Called):
    """For functions that only compiled code calls."""

    library_class = _LinkedLibrary
