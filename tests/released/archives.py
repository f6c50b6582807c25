"""Unpacks what `make_version1` or `make_version2` made, as if it had been made in another place."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import msgspec

from overhand_master.server.identity import load_or_create

_BLOBS = (("live", "row"), ("history", "status"), ("history", "outcome"))


def unpack(version, root, state):
    """Return the jobs' ids, by what had become of each."""
    shutil.unpack_archive(Path(__file__).with_name(f"version{version}.tar.gz"), root)
    shutil.copytree(root / "state", state, dirs_exist_ok=True)
    shutil.rmtree(root / "state")
    cluster_id = load_or_create(state / "identity.json").cluster_id
    (state / "store/cluster-id").write_text(cluster_id)

    def moved(value):
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(moved, value))
        if isinstance(value, str):
            value = value.replace("/srv/overhand/state", str(state))
            return value.replace("/srv/overhand", str(root))
        return value

    def moved_row(row):
        return row and msgspec.msgpack.encode(moved(msgspec.msgpack.decode(row)))

    with contextlib.closing(sqlite3.connect(state / "journal.sqlite")) as db, db:
        db.create_function("moved", 1, moved_row)
        for table, column in _BLOBS:
            db.execute(f"UPDATE {table} SET {column} = moved({column})")
    return json.loads((root / "jobs.json").read_text())
