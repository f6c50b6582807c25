"""Numbers of bytes, as people write and read them."""

import re

from .errors import UsageError

_UNITS = "BKMGT"


def parse_size(size: int | str) -> int:
    """Bytes from 4096, "512MB" or "1.5 GiB". A kilobyte is 1,024 bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", str(size).strip().upper())
    count = int(float(match[1]) * 1024 ** _UNITS.index(match[2] or "B")) if match else 0
    if not 1 <= count < 1 << 62:
        raise UsageError(f"{size!r} is not a size. Write one like 4096, '64KB', '512MB' or '2GB'.")
    return count


def format_size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}B" if power else f"{count:.0f} B"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
