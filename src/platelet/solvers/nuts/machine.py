"""The trajectory as machine code: compiled on first use, and kept beside Python's own bytecode."""

import contextlib
import ctypes
import functools
import hashlib
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from platelet.density.compiler.machine import host, host_machine
from platelet.errors import PlateletError
from platelet.files import write_file
from platelet.solvers.nuts import trajectory
from platelet.solvers.nuts.translate import FLOAT, INT, POINTER, machine_type, translate

CACHE = Path(cache_from_source(trajectory.__file__)).parent
_C_TYPES: dict[str, Any] = {INT: ctypes.c_int64, FLOAT: ctypes.c_double, POINTER: ctypes.c_void_p}


class State(ctypes.Structure):
    """`trajectory.State` as the machine code sees it, with addresses in place of vectors and functions."""

    _fields_ = tuple((name, _C_TYPES[machine_type(kind)]) for name, kind in trajectory.State.__annotations__.items())


class Kernel:
    """The entry points of `trajectory`. Each releases the GIL."""

    def __init__(self) -> None:
        machine = host_machine(optimisation=2)
        code = _object_code(machine, f"{host()} {machine.triple} {llvmlite.__version__}")
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()

        def entry(name: str) -> Any:
            function: Any = ctypes.CFUNCTYPE(None, ctypes.POINTER(State))(engine.get_function_address(name))
            function.engine = engine  # which owns the code
            return function

        self.begin, self.advance, self.run = map(entry, ("begin", "advance", "run"))


@functools.cache
def kernel() -> Kernel:
    return Kernel()


def _object_code(machine: llvm.TargetMachine, platform: str) -> bytes:
    sources = (Path(__file__).with_name(f"{name}.py") for name in ("trajectory", "translate", "machine"))
    key = hashlib.sha256(b"".join([platform.encode(), *(source.read_bytes() for source in sources)]))
    path = CACHE / f"trajectory.{key.hexdigest()[:16]}.o"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, code = stored[: key.digest_size], stored[key.digest_size :]
        if hashlib.sha256(code).digest() == digest:  # damaged code would crash the process
            return code
    code = _compile(machine)
    with contextlib.suppress(PlateletError, OSError):  # a read-only installation compiles in each process
        CACHE.mkdir(parents=True, exist_ok=True)
        write_file(path, hashlib.sha256(code).digest() + code)
    return code


def _compile(machine: llvm.TargetMachine) -> bytes:
    module = llvm.parse_assembly(translate(trajectory))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = True
    tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
