"""The base of the plain data that is sent between processes, or stored."""

from typing import dataclass_transform

from msgspec import Struct


# msgspec passes `frozen` on to subclasses. The decorator tells type checkers so.
@dataclass_transform(frozen_default=True)
class FrozenStruct(Struct, frozen=True):
    """A struct whose fields cannot be assigned to. It is hashable if their values are."""
