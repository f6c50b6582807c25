"""Time zones by name, for encoded datetimes. Records files hold these names."""

import functools
from datetime import timedelta, timezone, tzinfo

_MICROSECOND = timedelta(microseconds=1)
_MOST_REMEMBERED = 2048
# Equal zones can have different names, so these go by id, and keep their zones alive.
_names: dict[int, tuple[tzinfo | None, bytes | None]] = {}


def name_of(zone: tzinfo | None) -> bytes | None:
    """A key such as Europe/Oslo, or a signed offset in microseconds. None if it needs a pickle."""
    if id(zone) not in _names:
        if len(_names) >= _MOST_REMEMBERED:
            _names.clear()
        _names[id(zone)] = zone, _spelled(zone)
    return _names[id(zone)][1]


def _spelled(zone: tzinfo | None) -> bytes | None:
    from zoneinfo import ZoneInfo  # It is slow to import, and most programs have no zones.

    if type(zone) is timezone and zone.tzname(None) == str(timezone(zone.utcoffset(None))):
        return b"%+d" % (zone.utcoffset(None) // _MICROSECOND)
    if type(zone) is ZoneInfo and zone.key and zone.key[0].isalpha():
        try:  # A zone that was read from a file may have any key.
            return zone.key.encode() if zone is ZoneInfo(zone.key) else None
        except (LookupError, OSError, ValueError):
            pass
    return None


@functools.lru_cache(_MOST_REMEMBERED)
def named(name: bytes) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name.decode()) if name[:1].isalpha() else timezone(int(name) * _MICROSECOND)
