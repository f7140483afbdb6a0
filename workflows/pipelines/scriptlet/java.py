"""An importer that provides the Java packages of java_classes.py, and explains that the others are missing."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from . import Dynamic
from .datacatalog import NewDataset
from .java_classes import PACKAGES

ROOTS = ("java", "javax", "org")
# The catalog's class was in a different package at each installation.
CATALOG_PACKAGES = ("org.glast.", "org.srs.")


def install() -> None:
    # The importer goes last, so that a user's own package of the same name wins.
    sys.meta_path.append(Importer())


def _is_package(name: str) -> bool:
    return name in ("java", "org") or name in PACKAGES or f"{name}.".startswith(CATALOG_PACKAGES)


def _missing(name: str) -> ImportError:
    return ImportError(f"{name} is not available: scriptlets run in Python, with only a few of Java's classes")


class Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        full = f"{self.__name__}.{name}"
        if name[0].isupper() or not _is_package(full):
            raise _missing(full)
        __import__(full)
        return sys.modules[full]


class Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        root, last = name.partition(".")[0], name.rpartition(".")[2]
        # The standard library tries `org.python` to learn whether it is running in Jython, and expects ImportError.
        if root not in ROOTS or not isinstance(sys.modules.get(root, Package(root)), Package):
            return None
        if last not in self.classes(name.rpartition(".")[0]) and (last[0].isupper() or not _is_package(name)):
            raise _missing(name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def classes(self, package: str) -> dict[str, Dynamic]:
        if f"{package}.".startswith(CATALOG_PACKAGES):
            return {"NewDataset": NewDataset}
        return PACKAGES.get(package, {})

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Package(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        package, _, last = module.__name__.rpartition(".")
        # `import java.util.HashMap` names a class.
        if last in self.classes(package):
            sys.modules[module.__name__] = self.classes(package)[last]
        else:
            vars(module).update(self.classes(module.__name__))
