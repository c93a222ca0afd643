"""The import hook that finds a released module or name at its new place, with a DeprecationWarning.

The table is read only when an import or an attribute would otherwise fail.
"""

import sys
import warnings
from collections.abc import Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from lifecycle.compat.methods import RENAMED_METHODS

_PACKAGES = ("lifecycle.", "workers.", "gateway.", "cli.")


class _Finder:
    """Finds Icebin's modules: on disk if they are there, and otherwise in the table."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PACKAGES):
            return None
        if spec := PathFinder.find_spec(name, path):
            if isinstance(spec.loader, SourceFileLoader) and not spec.submodule_search_locations:
                spec.loader = _ForwardingLoader(name, spec.loader.path)
            return spec
        if name in _table():
            return ModuleSpec(name, _MovedLoader())  # type: ignore[arg-type]  # The ABC is slow to import.
        if any(old.startswith(f"{name}.") for old in _table()):
            return ModuleSpec(name, None, is_package=True)
        return None


class _ForwardingLoader(SourceFileLoader):
    """Loads a module that still exists, and lets it answer for the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_name, module.__name__)
        super().exec_module(module)
        for owner, old, new in RENAMED_METHODS.get(module.__name__, ()):
            _add_old_method(getattr(module, owner), old, new)


class _MovedLoader:
    """Makes the stand-in for a module that no longer exists."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        message = f"{module.__name__} has moved to {_table()[module.__name__]}."
        warnings.warn(message, DeprecationWarning, stacklevel=2)


class _MovedModule(ModuleType):
    """Passes reads and assignments on to where each name is now, so that patching a name works too."""

    def __getattr__(self, name: str) -> object:
        return self.__dir__() if name == "__all__" else _moved_name(self.__name__, name, stacklevel=3)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(*_locate(self.__name__, name), value)

    def __delattr__(self, name: str) -> None:
        delattr(*_locate(self.__name__, name))

    def __dir__(self) -> list[str]:
        prefix = f"{self.__name__}:"
        listed = {old.removeprefix(prefix) for old in _table() if old.startswith(prefix)}
        kept = vars(import_module(_table()[self.__name__]))
        return sorted(listed | {name for name in kept if not name.startswith("_")})


_FINDER = _Finder()


def install() -> None:
    """Add the hook to the import system, unless it is there already."""
    if _FINDER not in sys.meta_path:
        # Just before the finder that it stands in for, so that other tools' hooks keep their turn.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)


def _moved_name(module: str, name: str, stacklevel: int = 2) -> object:
    """Return what `module.name` was released as, and warn its user."""
    home, new_name = _locate(module, name)
    value = getattr(home, new_name)
    message = f"{module}.{name} is now {home.__name__}.{new_name}."
    warnings.warn(message, DeprecationWarning, stacklevel=stacklevel)
    return value


def _locate(module: str, name: str) -> tuple[ModuleType, str]:
    """Return the module that holds a released name today, and the name that it has there."""
    if not name.startswith("__") and (new := _table().get(f"{module}:{name}") or _table().get(module)):
        new_module, _, new_name = new.partition(":")
        return import_module(new_module), new_name or name
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _add_old_method(owner: type, old: str, new: str) -> None:
    """Give a class a method under its released name, which warns and calls the renamed one."""
    method = vars(owner)[new]
    is_class_method = isinstance(method, classmethod)
    function = method.__func__ if is_class_method else method

    @wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        warnings.warn(f"{owner.__name__}.{old} is now called {new}.", DeprecationWarning, stacklevel=2)
        return function(*args, **kwargs)

    setattr(owner, old, classmethod(call) if is_class_method else call)


def _table() -> dict[str, str]:
    from lifecycle.compat.table import MOVED

    return MOVED
