"""The types that the columns which a part leaves to its folders had, kept in its metadata."""

import base64
from typing import Any

from msgspec import msgpack

from overhand_core.observations import KnownColumns

_KEY = b"overhand.folder_types.1"  # The number is the version.


def as_metadata(columns: KnownColumns) -> dict[bytes, bytes]:
    return {_KEY: base64.b64encode(msgpack.encode(columns))} if any(columns.values()) else {}


def from_metadata(schema: Any) -> KnownColumns:
    stored = (schema.metadata or {}).get(_KEY)
    return msgpack.decode(base64.b64decode(stored), type=KnownColumns) if stored else {}
