"""Turn a graph into machine code for this processor, and call it."""

import ctypes
import re
import threading

import llvmlite.binding as llvm
import numpy as np

from platelet.density.compiler.emit import Emitter, aligned_zeros
from platelet.density.compiler.graph import Node, Unsupported

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_LONG_MAIN = 1000  # instructions; a longer main function gets LLVM's fast, unoptimised back end
_MOST_KERNEL_INSTRUCTIONS = 100_000


def host() -> tuple[str, str]:
    """The processor's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


class MachineCode:
    """Owns the code and its constants: `address` is good for as long as this object lives."""

    def __init__(self, value: Node, gradient: Node) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu, self._features = host()
        emitted = Emitter(value, gradient, lanes=8 if "+avx512f" in self._features else 4)
        if emitted.kernels.size > _MOST_KERNEL_INSTRUCTIONS:
            raise Unsupported("its Python loops hold too many different array operations to compile quickly")
        self._size = value.graph.size
        self._tables, self._workspace_size = emitted.tables, emitted.workspace_size
        self._kernels = self._compile(emitted.kernels.text(), optimise=True)

        # Calling by address keeps these names out of LLVM's process-wide table of symbols.
        names = emitted.kernels.definitions.values()
        callees = {
            name: f"call void inttoptr (i64 {self._kernels.get_function_address(name)} to ptr)"
            for name in names
        }
        main = re.sub(r"call void @kernel\.(\w+)", lambda match: callees[match[1]], emitted.main.text())
        self._main = self._compile(main, optimise=emitted.main.size < _LONG_MAIN)
        self.address: int = self._main.get_function_address(emitted.entry)
        self._function = _SIGNATURE(self.address)
        self._local = threading.local()

    def _compile(self, text: str, optimise: bool) -> llvm.ExecutionEngine:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(self._cpu, self._features, opt=int(optimise), jit=True)
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple = machine.triple
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine

    def new_workspace(self) -> np.ndarray:
        return aligned_zeros(self._workspace_size)

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            arrays, pointers = self._local.buffers
        except AttributeError:
            arrays = [np.zeros(self._size), np.zeros(self._size), self.new_workspace()]
            pointers = [array.ctypes.data for array in arrays]
            self._local.buffers = arrays, pointers
        if len(point) != self._size:
            raise ValueError(f"Expected a point with {self._size} coordinates, but got {len(point)}.")
        arrays[0][:] = point
        return self._function(*pointers), arrays[1].copy()
