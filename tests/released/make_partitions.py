"""Made `partitions.tar.gz`, with commit 8fe0577 installed: python -m released.make_partitions"""

import tarfile
import tempfile
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import overhand
from released.make_version1 import without_owner

FORMATS = overhand.JsonLines(), overhand.Parquet(), overhand.Csv()
COLUMN = "año"
NOON = datetime(2026, 2, 1, 12, tzinfo=UTC)
ONE_HOUR_EAST = timezone(timedelta(hours=1))

# By table: a value as it was written, an equal one that replaces it, and a neighbour that stays.
TABLES = {
    "floats": (7.0, 7, 7.5),
    "ints": (7, 7.0, 70),
    "decimals": (Decimal("1.50"), Decimal("1.5"), Decimal("1.05")),
    "scripts": ("北海道 Север", "北海道 Север", "北海道"),
    "signs": ("a/b=c%20d", "a/b=c%20d", "a/b=c d"),
    "versions": ("1.1", "1.1", "1.10"),
    "zones": (NOON, NOON.astimezone(ONE_HOUR_EAST), NOON + timedelta(hours=1)),
    "days": (date(2026, 2, 1), datetime(2026, 2, 1), date(2026, 2, 2)),
    "gaps": (None, None, "None"),
}


def main():
    inline = overhand.Client("inline")
    with tempfile.TemporaryDirectory() as root:
        for name, (old, _, neighbour) in TABLES.items():
            rows = [{COLUMN: old, "row": "old"}, {COLUMN: neighbour, "row": "neighbour"}]
            for format in FORMATS:
                table = Path(root, name + format.suffix)
                inline.from_items(rows).write(table, format, partition_by=COLUMN)
        with tarfile.open(Path(__file__).with_name("partitions.tar.gz"), "w:gz") as archive:
            archive.add(root, ".", filter=without_owner)


if __name__ == "__main__":
    main()
