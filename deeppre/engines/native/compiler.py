"""From LLVM IR to callable addresses, through a cache on disk."""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
from platformdirs import user_cache_path

import deeppre.plan
from deeppre.engines.native.codegen.builder import Module
from deeppre.engines.native.codegen.objects import object_file, target_machine
from deeppre.engines.native.instruction_sets import InstructionSet

Writer = Callable[[Module, InstructionSet], None]
_DIGEST_BYTES = 32
# Any edit to the generator retires every cached kernel. It is read now, to match the code that was imported.
_SOURCES = sorted([*Path(__file__).parent.rglob("*.py"), *Path(deeppre.plan.__file__).parent.glob("*.py")])
_GENERATOR = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()

_lock = threading.Lock()
_loaded: dict[tuple[InstructionSet, str], llvm.ExecutionEngine] = {}  # code stays mapped for the life of the process
# A child that was forked in the middle of a compilation would inherit a held lock and a half-made module.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def cache_folder() -> Path:
    if chosen := os.environ.get("DEEPPRE_CACHE_DIR"):
        return Path(chosen)
    return user_cache_path("deeppre")


def compiled(isa: InstructionSet, description: str, write: Writer, names: list[str]) -> list[int]:
    """The addresses of the named functions of the module that `write` fills. `description` must determine it."""
    with _lock:
        if (isa, description) not in _loaded:
            target = f"{llvm.get_process_triple()} {isa.name} {isa.cpu} {isa.features} {llvm.llvm_version_info}"
            key = hashlib.sha256(f"{_GENERATOR} {target} {description}".encode()).digest()
            path = cache_folder() / f"{isa.name}-{key.hex()[:32]}.kernels"
            machine_code = _fetch(path, key) or _keep(path, key, _compile(isa, write, path.stem))
            _loaded[isa, description] = _link(isa, machine_code)
        return [_loaded[isa, description].get_function_address(name) for name in names]


def _compile(isa: InstructionSet, write: Writer, name: str) -> bytes:
    module: Module = []
    write(module, isa)
    return object_file(isa, module, name)


def _link(isa: InstructionSet, machine_code: bytes) -> llvm.ExecutionEngine:
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, target_machine(isa))
    engine.remove_module(empty)  # an engine is made with a module, which it would compile
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return engine


def _checksum(key: bytes, machine_code: bytes) -> bytes:
    """Covers the key too, so that a damaged file and an intact one under the wrong name are refused alike."""
    return hashlib.sha256(key + machine_code).digest()


def _fetch(path: Path, key: bytes) -> bytes | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == _checksum(key, content[_DIGEST_BYTES:]) and "DEEPPRE_SHOW_CODE" not in os.environ:
            return content[_DIGEST_BYTES:]
    return None


def _keep(path: Path, key: bytes, machine_code: bytes) -> bytes:
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_checksum(key, machine_code) + machine_code)
            draft.replace(path)
    return machine_code
