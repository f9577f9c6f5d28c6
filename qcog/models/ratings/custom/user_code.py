"""Fingerprint and serialize a user's code and its transitive dependencies."""

import dis
import hashlib
import io
import os
import pickle
import re
import site
import sys
import sysconfig
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

lazy import cloudpickle

# Libraries whose results depend only on their arguments, apart from the names below.
_PURE_PACKAGES = re.compile(
    r"_?(abc|bisect|builtins|cmath|collections|copy|copyreg|dataclasses|decimal|enum|fractions"
    r"|functools|itertools|math|mpmath|numbers|numpy|operator|pandas|qcog|qutip|reprlib|scipy"
    r"|statistics|sympy|types|typing)"
)
# Names that read files or the environment, or that reach objects by a computed name.
_IMPURE_NAMES = re.compile(
    r"q?load(txt|mat|_npz|_library)?|read(_\w+)?|open(_memmap)?|from(file|regex|_file)|genfromtxt"
    r"|memmap|file_data_read|DataSource|ExcelFile|HDFStore|io|datasets|random|rand_\w+|now|today"
    r"|input|eval|exec|getattr|attrgetter|methodcaller|globals|vars|__(import|dict|globals)__"
)
# Class attributes that the interpreter adds, and on which no result depends.
_CLASS_METADATA = re.compile(
    r"_abc_impl|__(dict|weakref|doc|firstlineno|slotnames|annotat\w+|dataclass_\w+)__"
)
_LRU_CACHE_WRAPPER = type(cache(int))
_LIBRARY_PATHS = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
_INSTALLATION_DIRECTORIES = tuple(os.path.join(directory, "") for directory in _LIBRARY_PATHS)

_registry_lock = threading.Lock()  # cloudpickle's list of by-value modules is global


class UserDefinition:
    """A model component's `description`, its `source` (a function or arrays) and its `bounds`."""

    def __init__(self, description: str, source: object, bounds: object = None) -> None:
        self.description, self.source, self.bounds = description, source, bounds

    def __str__(self) -> str:
        return self.description

    def compute_fingerprint(self) -> str | None:
        """Hash the code and data that the component references, transitively.

        Returns:
            A digest that is equal in two processes only if the component is the same, or None if
            that cannot be shown, as when the code reads a file each time that it is called.
        """
        stream = io.BytesIO()
        try:
            _FingerprintPickler(stream).dump_all([sys.version, self.source])
        except Exception:  # pickling runs the user's `__reduce__`, which can raise anything
            return None
        return hashlib.sha256(stream.getvalue()).hexdigest()


class CustomComponent(ABC):
    """The beliefs or the response of a model, as defined by a user."""

    @property
    @abstractmethod
    def definition(self) -> UserDefinition:
        """The description for results, and the source of the checkpoint fingerprint."""


class _FingerprintPickler(pickle.Pickler):
    """Writes a user's code by value and a library's by name and version, never to be loaded."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, protocol=4)
        self.fast = True  # a memo would depend on which equal objects are also identical
        self._visited: dict[int, tuple[int, object]] = {}
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()
        self._versions: dict[str, str] = {}

    def dump_all(self, root: object) -> None:
        """Write `root`, then each attribute of a user's module whose name occurs in the code."""
        self.dump(root)
        written_attributes: set[tuple[int, str]] = set()
        while pending_attributes := [
            (index, name)
            for index, module in enumerate(self._modules)
            for name in sorted(vars(module).keys() & {*self._names, "__getattr__"})
            if (index, name) not in written_attributes
        ]:
            written_attributes.update(pending_attributes)
            self.dump(
                [
                    (module_index, name, getattr(self._modules[module_index], name))
                    for module_index, name in pending_attributes
                ]
            )
        self.dump(sorted(self._versions.items()))

    def persistent_id(self, value: Any) -> object:
        """Return a deterministic substitute for `value`, or None to pickle it as usual."""
        if type(value) in (set, frozenset):
            return ["set", *sorted(value, key=repr)]
        if isinstance(value, CodeType):
            return self._describe_code(value)
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, MethodType):
            return ["method", value.__func__, value.__self__]
        if isinstance(value, _LRU_CACHE_WRAPPER | staticmethod | classmethod):
            return [type(value).__name__, value.__wrapped__]
        if isinstance(value, property):
            return ["property", value.fget, value.fset]
        if isinstance(value, ModuleType | FunctionType | type):
            if id(value) in self._visited:
                return ["visited", self._visited[id(value)][0]]
            self._visited[id(value)] = len(self._visited), value  # the reference keeps the id valid
            return self._describe_definition(value)
        # Instances, and functions compiled from C.
        module_name = getattr(value, "__module__", None) or type(value).__module__
        if _is_library(module_name):
            self._record_library(module_name)
            if callable(value):
                _validate_pure_names([getattr(value, "__name__", "")])
                # A singleton such as scipy.stats.norm would be pickled with a random state.
                exports = vars(sys.modules[module_name]).items()
                return [(module_name, name) for name, export in exports if export is value] or None
        return None

    def _describe_definition(self, value: ModuleType | FunctionType | type) -> list[object]:
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        module_name = value.__module__ if isinstance(value, type) else value.__name__
        if _is_library(module_name):
            self._record_library(module_name)
            _validate_pure_names([value.__name__])
            return [module_name, value.__name__]
        if isinstance(value, ModuleType):
            self._modules.append(value)
            return ["module"]
        members = {
            key: member for key, member in vars(value).items() if not _CLASS_METADATA.fullmatch(key)
        }
        return [value.__name__, type(value), value.__bases__, members]

    def _describe_function(self, function: FunctionType) -> list[object]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        state = [function.__defaults__, function.__kwdefaults__, cells, vars(function)]
        namespace, code = function.__globals__, function.__code__
        if _is_library(module_name := namespace.get("__name__", "")):
            self._record_library(module_name)
            _validate_pure_names([function.__name__])
            # A decorator's wrapper holds the user's function in its closure.
            is_nested = "<locals>" in code.co_qualname
            return [module_name, code.co_qualname, state if is_nested else None]
        referenced_globals = {
            name: namespace[name] for name in _list_names(code) if name in namespace
        }
        return [code, state, referenced_globals]

    def _describe_code(self, code: CodeType) -> list[object]:
        _validate_pure_names(code.co_names)
        self._names.update(code.co_names)
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":  # runs at call time, so only a library is known
                self._record_library(instruction.argval)
        signature = [code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars]
        return [code.co_code, code.co_consts, code.co_names, code.co_exceptiontable, signature]

    def _record_library(self, module_name: str) -> None:
        package, *submodules = module_name.split(".")
        if not (_is_library(package) and _PURE_PACKAGES.fullmatch(package)):
            raise pickle.PicklingError(f"module {module_name} may have external state")
        _validate_pure_names(submodules)
        self._versions[package] = getattr(sys.modules[package], "__version__", "")


def serialize_function(function: Callable[..., Any], owner_type: type) -> bytes:
    """Pickle `function` by value, with the modules in its directory, which a worker may lack.

    Instances of `owner_type` call this function to pickle themselves. Those that `function`
    reaches, through its module for example, are pickled by their attributes to end the recursion.
    """

    class OwnerPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, owner_type):
                return object.__new__, (owner_type,), vars(value)
            if isinstance(value, _LRU_CACHE_WRAPPER):  # it would be pickled by name
                return _add_lru_cache, (value.__wrapped__, value.cache_parameters())
            return super().reducer_override(value)

    file = getattr(function, "__globals__", {}).get("__file__") or "notebook"
    stream = io.BytesIO()
    with _registry_lock:
        names = list_sibling_modules(os.path.dirname(os.path.abspath(file)))
        new_names = set(names) - cloudpickle.list_registry_pickle_by_value()
        modules = {sys.modules[name] for name in new_names}
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            OwnerPickler(stream).dump(function)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def list_sibling_modules(directory: str) -> list[str]:
    """Return the names of the imported modules that `directory` provides as a `sys.path` entry."""
    entries = os.listdir(directory) if os.path.isdir(directory) else []
    stems = {entry.removesuffix(".py") for entry in entries}
    return [
        name
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] in stems
        and module.__name__ == name
        and not _is_library(name)
        and os.path.abspath(_get_location(module)).startswith(os.path.join(directory, ""))
    ]


def _add_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _get_location(module: ModuleType) -> str:
    """Return the file of a module or the directory of a namespace package; "" if it has neither."""
    namespace = vars(module)
    return namespace.get("__file__") or next(iter(namespace.get("__path__", ())), "")


def _is_library(module_name: str) -> bool:
    """Return whether the module is part of qcog, of Python or of an installed distribution."""
    package = module_name.partition(".")[0]
    if package not in sys.modules:
        return False
    if location := _get_location(sys.modules[package]):
        return package == "qcog" or location.startswith(_INSTALLATION_DIRECTORIES)
    return package in sys.stdlib_module_names


def _list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the functions nested in it."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for child in nested for name in _list_names(child))]


def _validate_pure_names(names: Iterable[str]) -> None:
    for name in filter(_IMPURE_NAMES.fullmatch, names):
        raise pickle.PicklingError(f"{name} may read external state")
