"""Turn a graph into machine code for this processor, and call it."""

import ctypes
import threading

import llvmlite.binding as llvm
import numpy as np

from platelet.density.compiler.graph import Node, Unsupported
from platelet.density.compiler.tape import Tape, aligned_zeros

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_MUCH_SCALAR_CODE = 8_000  # instructions; more go to LLVM's quick back end, which does not optimise
_MOST_INSTRUCTIONS = 100_000


def host() -> tuple[str, str]:
    """The processor's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


class MachineCode:
    """Owns the code and its constants: `address` is good for as long as this object lives."""

    def __init__(self, value: Node, gradient: Node) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu, self._features = host()
        tape = Tape(value, gradient, lanes=8 if "+avx512f" in self._features else 4)
        if tape.scalars.size / 4 + tape.vectors.size > _MOST_INSTRUCTIONS:
            raise Unsupported("it holds too many different operations to compile in reasonable time")
        engines = {
            tape.vectors: self._compile(tape.vectors.text(), optimise=True),
            tape.scalars: self._compile(tape.scalars.text(), optimise=tape.scalars.size < _MUCH_SCALAR_CODE),
        }
        tape.link(lambda module, name: engines[module].get_function_address(name))
        self.address: int = engines[tape.vectors].get_function_address(tape.entry)
        self._owned = (list(engines.values()), tape.tables)
        self._size, self._workspace_size = value.graph.size, tape.workspace_size
        self._function = _SIGNATURE(self.address)
        self._local = threading.local()

    def _compile(self, text: str, optimise: bool) -> llvm.ExecutionEngine:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(self._cpu, self._features, opt=int(optimise), jit=True)
        module = llvm.parse_assembly(text)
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
