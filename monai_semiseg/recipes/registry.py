"""A registry of named classes that other packages extend through entry points."""

import inspect
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from monai_semiseg.errors import UserError


class Registry[T]:
    """Instances of the subclasses of ``base_class``, by their ``name`` attribute.

    A plug-in is imported only when its name is requested, so a broken one affects no other name.
    A registered class takes precedence over an entry point of the same name.

    Args:
        kind: what an entry is called in messages, such as ``method``.
        group: the entry point group. Each entry point has the name of the class that it refers to.
    """

    def __init__(self, base_class: Any, kind: str, group: str) -> None:
        self.base_class, self.kind, self.group = base_class, kind, group
        self._instances: dict[str, T] = {}

    def register_class[C: type](self, entry_class: C) -> C:
        """Register ``entry_class`` under its ``name`` and return it, so that this works as a decorator."""
        self._validate_class(entry_class)
        name = entry_class.name  # type: ignore[attr-defined]
        registered_class = type(self._instances[name]) if name in self._instances else entry_class
        if registered_class is not entry_class:
            raise ValueError(
                f"The {self.kind} name {name!r} is already registered, for {registered_class!r}."
            )
        self._instances[name] = entry_class()
        return entry_class

    def list_names(self) -> list[str]:
        """Return the sorted names, those of plug-ins included, without importing any plug-in."""
        return sorted(self._instances.keys() | entry_points(group=self.group).names)

    def get_instance(self, name: str) -> T:
        """Return the entry called ``name``. Raise ``UserError`` if there is none, or if it fails to load."""
        if name not in self._instances:
            self._load_plugin(self._find_entry_point(name))
        return self._instances[name]

    def _validate_class(self, entry_class: Any) -> None:
        if not (inspect.isclass(entry_class) and issubclass(entry_class, self.base_class)):
            raise TypeError(f"{entry_class!r} is not a subclass of {self.base_class.__name__}.")
        if not isinstance(getattr(entry_class, "name", None), str):
            raise TypeError(f"{entry_class!r} must define the class attribute `name`.")

    def _find_entry_point(self, name: str) -> EntryPoint:
        matches = {match.value: match for match in entry_points(group=self.group, name=name)}
        if not matches:
            raise UserError(
                f"There is no {self.kind} {name!r}. Choose from: {', '.join(self.list_names())}; "
                "or install the plug-in that provides it."
            )
        if len(matches) > 1:
            raise UserError(
                f"Several plug-ins provide the {self.kind} {name!r}: {', '.join(sorted(matches))}.\n"
                "Uninstall all but one of them."
            )
        return next(iter(matches.values()))

    def _load_plugin(self, entry_point: EntryPoint) -> None:
        try:
            entry_class = entry_point.load()
            self._validate_class(entry_class)
            if entry_class.name != entry_point.name:
                raise ValueError(f"its `name` is {entry_class.name!r}, which is not the entry point's name.")
            self.register_class(entry_class)
        except Exception as error:  # Importing another package can raise anything.
            package = entry_point.dist.name if entry_point.dist else entry_point.module
            raise UserError(
                f"The {self.kind} {entry_point.name!r} ({entry_point.value}) failed to load: "
                f"{type(error).__name__}: {error}\nFix or uninstall the package {package}."
            ) from error
