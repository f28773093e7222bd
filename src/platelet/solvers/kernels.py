"""A module in `translate`'s subset as machine code: compiled on first use, and kept beside Python's own bytecode."""

import contextlib
import ctypes
import functools
import hashlib
import inspect
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from platelet.density.compiler.machine import host, host_machine
from platelet.errors import PlateletError
from platelet.files import write_file
from platelet.solvers import translate

CACHE = Path(cache_from_source(__file__)).parent
_C_TYPES: dict[str, Any] = {translate.INT: ctypes.c_int64, translate.FLOAT: ctypes.c_double}
_PADDING = 16


class State(ctypes.Structure):
    """A module's `State` as its machine code sees it, with addresses in place of vectors and functions."""

    def point_at(self, **vectors: np.ndarray) -> None:
        vars(self).setdefault("_alive", {}).update(vectors)
        for name, vector in vectors.items():
            setattr(self, name, vector.ctypes.data)


class Kernel:
    """The module's `State` has the fields `uniform` and `generator`, and `uniform(generator)` draws from [0, 1)."""

    def __init__(self, module: ModuleType, vectorise: bool) -> None:
        kinds = {name: translate.machine_type(kind) for name, kind in inspect.get_annotations(module.State).items()}
        fields = [(name, _C_TYPES.get(kind, ctypes.c_void_p)) for name, kind in kinds.items()]
        self._state: Any = type("State", (State,), {"_fields_": fields})
        machine = host_machine(optimisation=2)
        code = _object_code(module, machine, vectorise)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def new_state(self, random: np.random.Generator) -> Any:
        state = self._state.from_buffer(private(ctypes.sizeof(self._state) // 8).data)
        bits = random.bit_generator.ctypes
        state.uniform, state.generator = ctypes.cast(bits.next_double, ctypes.c_void_p), bits.state_address
        state.random = random  # which owns that address
        return state

    def function(self, name: str) -> Any:
        """One that takes only the state. It releases the GIL."""
        function: Any = ctypes.CFUNCTYPE(None, ctypes.POINTER(self._state))(self._engine.get_function_address(name))
        function.engine = self._engine  # which owns the code
        return function


@functools.cache
def kernel(module: ModuleType, vectorise: bool) -> Kernel:
    return Kernel(module, vectorise)


def private(length: int, dtype: type = np.float64) -> np.ndarray:
    """Zeros that share no cache line with anything that another core writes."""
    return np.zeros(length + 2 * _PADDING, dtype)[_PADDING:-_PADDING]


def _object_code(module: ModuleType, machine: llvm.TargetMachine, vectorise: bool) -> bytes:
    sources = [Path(str(file)).read_bytes() for file in (module.__file__, translate.__file__, __file__)]
    key = hashlib.sha256(b"".join([f"{host()} {machine.triple} {llvmlite.__version__}".encode(), *sources]))
    path = CACHE / f"{module.__name__}.{key.hexdigest()[:16]}.o"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, code = stored[: key.digest_size], stored[key.digest_size :]
        if hashlib.sha256(code).digest() == digest:  # damaged code would crash the process
            return code
    code = _compile(translate.translate(module), machine, vectorise)
    with contextlib.suppress(PlateletError, OSError):  # a read-only installation compiles in each process
        CACHE.mkdir(parents=True, exist_ok=True)
        write_file(path, hashlib.sha256(code).digest() + code)
    return code


def _compile(text: str, machine: llvm.TargetMachine, vectorise: bool) -> bytes:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.loop_unrolling = vectorise, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
