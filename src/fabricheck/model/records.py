"""A frozen dataclass that costs nothing at start-up, for the few classes that `detect` needs.

Importing `dataclasses` and generating each class's methods would take longer than starting Python, and
every job that uses `exec` would wait for it. The functions of `dataclasses` work on a record as usual.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda kind: kind


R = TypeVar("R", bound="Record")


class _Fields:
    """`__dataclass_fields__`, made when it is first asked for."""

    def __get__(self, _: object, kind: type[Record]) -> Any:
        import dataclasses

        def field(name: str) -> Any:
            default = kind._defaults.get(name, dataclasses.MISSING)
            return (
                dataclasses.field(default_factory=dict)
                if default == {}
                else dataclasses.field(default=default)
            )

        twin: Any = dataclasses.make_dataclass(kind.__name__, [(n, Any, field(n)) for n in kind._names])
        fields = twin.__dataclass_fields__
        type.__setattr__(kind, "__dataclass_fields__", fields)
        return fields


@dataclass_transform(frozen_default=True)
class Record:
    """Declare fields as in a dataclass. A default is shared by all records, so it must never be changed."""

    _names: ClassVar[tuple[str, ...]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        cls._names = tuple(cls.__annotations__)
        cls._defaults = {name: vars(cls)[name] for name in cls._names if name in vars(cls)}
        type.__setattr__(cls, "__dataclass_fields__", _Fields())

    def __init__(self, /, *values: Any, **named: Any) -> None:
        given = dict(zip(self._names, values), **named)
        fields = {**self._defaults, **given}
        if len(given) != len(values) + len(named) or fields.keys() != set(self._names):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._names)}")
        vars(self).update({name: fields[name] for name in self._names})

    def but(self: R, /, **changes: Any) -> R:
        """A copy with these fields changed."""
        return type(self)(**{**vars(self), **changes})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
        )
