"""The master's work on a job's files. It waits for a disk or for S3, so all of it is in threads."""

import asyncio
import logging
from collections.abc import Iterable

from msgspec.structs import replace

from overhand_core.errors import Error
from overhand_core.files import commit, filesystem, store
from overhand_core.files.descriptions import output_id
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome

from .store import Store

log = logging.getLogger(__name__)


class JobStorage:
    def __init__(self, cluster_store: Store) -> None:
        self._store = cluster_store
        self._removing = asyncio.Lock()  # Removing a folder fails if its files go meanwhile.

    async def placed(self, spec: JobSpec) -> JobSpec:
        """The job, with the folders that it is to write in."""
        outputs = []
        for number, output in enumerate(spec.outputs):
            name = output_id(spec.id, number)
            path = output.path or self._store.path(store.result_of(name))
            staging = await asyncio.to_thread(commit.staging_for, path, name)
            outputs.append(replace(output, path=path, staging=staging))
        workspace = self._store.path(store.workspace_of(spec.id))
        return replace(
            spec, output=outputs[0], other_outputs=tuple(outputs[1:]), workspace=workspace
        )

    async def prepare(self, spec: JobSpec) -> None:
        for output in spec.outputs:
            await asyncio.to_thread(commit.prepare, output)

    async def publish(self, outcome: Outcome) -> str:
        """Return what went wrong, if anything."""
        try:
            publications = ((written.output, written.files) for written in outcome.written)
            await asyncio.to_thread(commit.publish, *publications)
        except (Error, OSError) as error:
            return str(error)
        except Exception as error:  # Without an answer, the job would never end.
            log.exception("publishing failed")
            return repr(error)
        return ""

    async def clean_up(self, spec: JobSpec) -> None:
        for output in spec.outputs:
            try:
                await asyncio.to_thread(commit.clean_up, output)
            except (Error, OSError) as error:
                log.warning("job=%s left files behind: %s", spec.id, error)
        await self.remove([spec.workspace])

    async def remove(self, paths: Iterable[str]) -> None:
        """For paths in the store, whose sweep takes what this cannot."""
        async with self._removing:
            await asyncio.to_thread(_remove, paths)


def _remove(paths: Iterable[str]) -> None:
    try:
        for path in paths:
            filesystem.remove(path)
    except (Error, OSError) as error:
        log.warning("files were left in the store: %s", error)
