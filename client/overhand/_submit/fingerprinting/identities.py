"""Telling whether an input is what it was for an earlier job."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator

from msgspec.structs import replace

from overhand._submit.inputs import Listing
from overhand_core.digests import digest_of, digest_of_file
from overhand_core.files import filesystem
from overhand_core.files.descriptions import InputFile
from overhand_core.reuse.dependencies import identity_of, status_of

_WITH_ETAGS = ("s3://", "gs://", "gcs://", "az://", "abfs://", "abfss://")
# A second write within one tick of a file system's clock leaves no trace.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.02, 2


def identified(listing: Listing, is_for_reuse: bool) -> list[InputFile]:
    """Call this before anything is read or sent. For reuse, it waits for new files to settle."""
    digests, host = dict(_digests(listing)), ascii(socket.gethostname())
    files, seconds_to_settle = [], 0.0
    for file in listing.files:
        identity = ""
        if file.path in digests:
            identity = digests[file.path]
        elif not filesystem.is_remote(file.path):
            status = None if is_for_reuse else listing.statuses.get(file.path)
            if status := status or status_of(file.path):  # If not, its task will say so.
                identity = digest_of(host, file.path, identity_of(status))
            if status and is_for_reuse:
                seconds_to_settle = max(seconds_to_settle, _seconds_to_settle(status))
        elif file.path.startswith(_WITH_ETAGS) or not is_for_reuse:
            identity = digest_of(file.path, file.size, file.stamp)
        files.append(replace(file, identity=identity))
    if is_for_reuse:
        time.sleep(seconds_to_settle)
    return files


def _digests(listing: Listing) -> Iterator[tuple[str, str]]:
    """Of the files that are made anew for each run, by path."""
    for path in listing.from_memory:
        with contextlib.suppress(OSError):
            yield path, digest_of_file(path)
    for result in set(listing.earlier_results.values()):
        folder = filesystem.resolve(result.place)
        yield from ((os.path.join(folder, part.name), part.digest) for part in result.parts)


def _seconds_to_settle(status: os.stat_result) -> float:
    is_coarse = status.st_ctime_ns % 10**7 == 0
    tick = _COARSE_TICK_SECONDS if is_coarse else _TICK_SECONDS
    return min(tick - (time.time() - status.st_ctime), tick)
