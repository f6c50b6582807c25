"""The master's work on a job's files. These all wait for a disk or S3, so call them in threads."""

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


def with_folders(spec: JobSpec, cluster_store: Store) -> JobSpec:
    """The job, with the folders that it is to write in."""
    outputs = []
    for number, output in enumerate(spec.outputs):
        name = output_id(spec.id, number)
        path = output.path or cluster_store.path(store.result_of(name))
        outputs.append(replace(output, path=path, staging=commit.staging_for(path, name)))
    workspace = cluster_store.path(store.workspace_of(spec.id))
    return replace(spec, output=outputs[0], other_outputs=tuple(outputs[1:]), workspace=workspace)


def prepare(spec: JobSpec) -> None:
    for output in spec.outputs:
        commit.prepare(output)


def publish(outcome: Outcome) -> str:
    """Return what went wrong, if anything."""
    try:
        commit.publish(*((written.output, written.files) for written in outcome.written))
    except (Error, OSError) as error:
        return str(error)
    except Exception as error:  # Without an answer, the job would never end.
        log.exception("publishing failed")
        return repr(error)
    return ""


def clean_up(spec: JobSpec) -> None:
    for output in spec.outputs:
        try:
            commit.clean_up(output)
        except (Error, OSError) as error:
            log.warning("job=%s left files behind: %s", spec.id, error)


def remove_from_store(paths: Iterable[str]) -> None:
    """A later sweep of the store takes whatever cannot be removed now."""
    try:
        for path in paths:
            filesystem.remove(path)
    except (Error, OSError) as error:
        log.warning("files were left in the store: %s", error)
