"""Runs a function as soon as a module has been imported, whenever and from wherever that happens, or imports
another in its place."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def after_import(name: str, action: Callable[[], None]) -> None:
    """Call `action` once, right after the module `name` first runs."""
    sys.meta_path.insert(0, _Finder(name, action))


def stand_in(name: str, own: str, parts: tuple[str, ...]) -> None:
    """Give our module `own` for the package `name` and its `parts`. A script's own module of that name still wins."""
    sys.meta_path.insert(0, _StandIn(name, own, parts))


class _StandIn:
    def __init__(self, name: str, own: str, parts: tuple[str, ...]) -> None:
        self.name, self.own, self.parts = name, own, parts

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        from importlib.machinery import ModuleSpec, PathFinder

        found = PathFinder.find_spec(name)
        is_users = found and found.origin and not found.submodule_search_locations
        return None if is_users else ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = __import__(self.own, fromlist=["*"])
        vars(module).update({name: getattr(own, name) for name in own.__all__}, **dict.fromkeys(self.parts, own))
        sys.modules.update({f"{self.name}.{part}": own for part in self.parts})


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name = name
        self.action = action

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return None
        loader, run = spec.loader, spec.loader.exec_module

        # A zip file's loader is shared by all of its modules.
        def run_then_act(module: ModuleType) -> None:
            run(module)
            if module.__name__ == self.name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.action()

        loader.exec_module = run_then_act  # type: ignore[method-assign]
        return spec
