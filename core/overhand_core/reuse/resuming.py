"""What is recorded of a job, and whether a later job may resume it."""

from msgspec.structs import replace

from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.plan.graph import JobSpec, Phase, Resumed

from .cache import TaskCache
from .keys import version_of
from .records import Inputs, JobRecord, read_record


def admitted(cache: TaskCache, spec: JobSpec) -> JobSpec:
    """The job, with where it keeps its work and whose it takes over. Raises UsageError."""
    resumed: tuple[Resumed, ...] = ()
    if spec.resume:
        cache.drop_expired()
        record = read_record(cache, spec.resume)
        is_another = record and spec.may_be_another and record.steps != _steps_of(spec)
        if not is_another:
            record = _checked(spec, record)
            resumed = record.resumed
            # Tasks are cut as they were then, or none of them would be the same.
            spec = replace(spec, reuse=record.reuse, capacity=record.capacity)
    is_watched = any(_versions_of(spec))
    keeping = replace(cache.config, resumed=resumed, is_watched=is_watched, process=spec.process)
    return replace(spec, keeping=keeping)


def record_of(spec: JobSpec, started_at: float, is_running: bool) -> JobRecord:
    earlier = spec.keeping.resumed if spec.keeping else ()
    resumed = Resumed(spec.id, _versions_of(spec)), *earlier
    return JobRecord(
        spec.name,
        started_at,
        _steps_of(spec),
        _inputs_of(spec),
        spec.reuse,
        resumed,
        is_running,
        spec.capacity,
    )


def _versions_of(spec: JobSpec) -> tuple[str, ...]:
    return tuple(version_of(spec.reusable_by(stage)) for stage in range(len(spec.stages)))


def _inputs_of(spec: JobSpec) -> Inputs:
    return [(file.name, f"{file.size} {file.identity}") for file in spec.files]


def _steps_of(spec: JobSpec) -> str:
    stages = [stage for stage in spec.stages if stage.phase is not Phase.CONFORM]
    graph = [(stage.phase, stage.steps, sorted(set(stage.parents()))) for stage in stages]
    return digest_of([step.outline for step in spec.steps], graph)


def _checked(spec: JobSpec, record: JobRecord | None) -> JobRecord:
    if not record:
        problem = (
            "nothing of it is kept here. A job's work is kept for a day after it fails, by the "
            "cluster that ran it"
        )
    elif record.is_running:
        problem = "it is still running"
    elif record.steps != _steps_of(spec):
        problem = f"this job's steps are not those of {record.name} when it failed"
        if record.reuse != spec.reuse:
            problem += f", perhaps because that had reuse={record.reuse}"
    elif record.files != _inputs_of(spec):
        change = _change_of_input(record.files, _inputs_of(spec))
        problem = f"its input is no longer the same: {change}"
    else:
        return record
    raise UsageError(
        f"Job {spec.resume} cannot be resumed, since {problem}. To start again, leave out resume."
    )


def _change_of_input(then: Inputs, now: Inputs) -> str:
    """The inputs are known to differ."""
    for name, _ in sorted(set(then) ^ set(now)):
        if name not in dict(now):
            return f"{name} has gone"
        return f"{name} has changed" if name in dict(then) else f"{name} is new"
    return "its files are in another order"
