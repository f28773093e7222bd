"""Turn LLVM IR into machine code for this processor, keep it on disk, and load it."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from importlib.util import cache_from_source
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from platelet.codegen.assembly import Module
from platelet.errors import PlateletError
from platelet.files import write_file

CACHE = Path(cache_from_source(__file__)).parent


@functools.cache
def host() -> tuple[str, str]:
    """The processor's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def object_code(module: Module, level: int, vectorise: bool = False) -> bytes:
    """Level 0 is LLVM's quick back end, 1 its optimising one, and 2 improves the IR first, as a C compiler would."""
    return _compiled(module.text(), host(), level, vectorise)


@functools.lru_cache(maxsize=32)  # folds and other refits of a model differ in their data, and not in their code
def _compiled(text: str, processor: tuple[str, str], level: int, vectorise: bool) -> bytes:
    machine, parsed = _target_machine(processor, level), llvm.parse_assembly(text)
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    if level == 2:
        parsed.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization, tuning.loop_unrolling = vectorise, False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


def cached(name: str, source: bytes, build: Callable[[], bytes]) -> bytes:
    """Object code that is built once for each source, processor and version of this package."""
    toolchain = f"{host()} {llvm.get_process_triple()} {llvmlite.__version__}".encode()
    builder = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    key = hashlib.sha256(b"".join([toolchain, source, *builder]))
    path = CACHE / f"{name}.{key.hexdigest()[:16]}.o"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, code = stored[: key.digest_size], stored[key.digest_size :]
        if hashlib.sha256(code).digest() == digest:  # damaged code would crash the process
            return code
    code = build()
    with contextlib.suppress(PlateletError, OSError):  # a read-only installation compiles in each process
        CACHE.mkdir(parents=True, exist_ok=True)
        write_file(path, hashlib.sha256(code).digest() + code)
    return code


class Library:
    """Object code in this process. Its addresses are good for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(host(), 0))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Of a function or a variable."""
        return self._engine.get_global_value_address(name)


def _target_machine(processor: tuple[str, str], level: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*processor, opt=level, jit=True)
