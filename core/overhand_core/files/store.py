"""The names of things in a cluster's store, which the master and every worker can reach.

cache/KEY         an uploaded input or side file, kept while there is room
cache/package-KEY an archive of one package, which has checksums of its own
cache/result-JOB  a result that a client has to fetch, or a cache; further outputs end in _1, _2...
jobs/JOB/         a job's code, its Pairs and the data between its steps, removed when it ends
kept/             finished tasks, for reuse and resume; see `overhand_core.reuse`
"""

import re

from overhand_core.errors import UsageError

from . import filesystem

CACHE, JOBS, KEPT = "cache", "jobs", "kept"
ID_FILE = "cluster-id"  # A client that can read this shares the cluster's file system.


def cached(key: str) -> str:
    return f"{CACHE}/{key}"


def package(key: str) -> str:
    return cached(f"package-{key}")


def is_package(name: str) -> bool:
    return name.startswith(package(""))


def result_of(job: str) -> str:
    return cached(f"result-{job}")


def first_output(path: str) -> str:
    """The entry that stands for all the outputs of a job."""
    return re.sub(r"_\d+$", "", path)


def is_result(name: str) -> bool:
    return name.startswith(result_of(""))


def workspace_of(job: str) -> str:
    return f"{JOBS}/{job}"


def owner_of(root: str) -> str | None:
    """The id of the cluster whose store this is."""
    try:
        with filesystem.open_read(f"{root}/{ID_FILE}") as file:
            return file.read(100).decode(errors="replace")
    except FileNotFoundError:
        return None


def is_entry(name: str) -> bool:
    """Whether Overhand makes such a name in CACHE or JOBS. With a dot, it is a partial upload."""
    return re.fullmatch(r"(result-|package-|\.)?[0-9a-f]{8,32}(_\d+)?", name) is not None


def check_name(name: str) -> None:
    if not re.fullmatch(rf"({CACHE}|{JOBS}/\w+)/[\w-]{{1,80}}", name, re.ASCII):
        raise UsageError(f"{name!r} is not a name in the store.")
