"""Describes all that decides what a journal holds. `make describe-journal` writes it to a file."""

from pathlib import Path

from msgspec import NODEFAULT, inspect

from overhand_core.messages.status import JobReport
from overhand_core.messages.workers import Printed
from overhand_core.plan.outcome import Outcome
from overhand_core.profile.model import Profile
from overhand_master.journal import database
from overhand_master.scheduler import rows

FILE = Path(__file__).with_name(f"journal{database.VERSION}.txt")
HISTORY_TYPES = JobReport, Outcome, Printed, Profile


def description():
    named = {}

    def name(kind):
        match kind:
            case inspect.StructType(cls=cls):
                flags = f"tag={kind.tag} array_like={kind.array_like}"
                lines = [f"{cls.__name__} {flags}", *map(field, kind.fields)]
                named[cls.__name__] = "\n    ".join(lines)
                return cls.__name__
            case inspect.EnumType(cls=cls):
                named[cls.__name__] = f"{cls.__name__} {[member.value for member in cls]}"
                return cls.__name__
            case inspect.UnionType(types=types):
                return " | ".join(map(name, types))
            case inspect.CollectionType(item_type=item):
                return f"[{name(item)}]"
            case inspect.TupleType(item_types=items):
                return f"({', '.join(map(name, items))})"
            case inspect.DictType(key_type=key, value_type=value):
                return f"{{{name(key)}: {name(value)}}}"
        return type(kind).__name__.removesuffix("Type").lower()

    def field(info):
        described = f"{info.encode_name}: {name(info.type)}"
        if info.required:
            return described
        default = info.default if info.default_factory is NODEFAULT else info.default_factory()
        return f"{described} = {default}"

    for stored in (rows.Row, *HISTORY_TYPES):
        name(inspect.type_info(stored))
    keys = f"slots {rows.JOB_WIDE, rows.DEFINITION, rows.COMBINERS, rows.PROGRESS}"
    attempts = f"AttemptRow {rows.AttemptRow._fields}"
    return "\n".join([database.TABLES.strip(), keys, attempts, *sorted(named.values())]) + "\n"


if __name__ == "__main__":
    FILE.write_text(description())
