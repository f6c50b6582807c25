"""What a task's entries are filed under."""

from msgspec.structs import replace

from overhand_core.code.random_streams import NUMPYS, OWN, PYTHONS
from overhand_core.digests import digest_of
from overhand_core.plan.tasks import PartsConfig, ReducePartition, Split, StageConfig, Task
from overhand_core.task.attempt import COUNTERS, INDEX

CHECKS = "check_combiner"


def slot_of(config: StageConfig, task: Task) -> str:
    """The same for a task in every run, whatever has changed in its code or in the user's files."""
    match task.work:
        case Split(ranges):
            # An earlier stage's files are numbered anew in each run.
            files = (one.file for one in ranges)
            names = [file.identity if file.format is None else file.name for file in files]
            work: object = names, [one.start for one in ranges]
        case ReducePartition() as partition:
            work = replace(partition, load=0)
    sources = [replace(source, positions=()) for source in config.bucket_inputs]
    steps = [step.step for step in config.steps]
    return digest_of(config.outline, task.attempt.stage, config.phase, steps, work, sources)


def shape_of(config: StageConfig, task: Task) -> dict[str, str]:
    """All else that decides how its output fits with that of other tasks."""
    outputs = [one.is_output if isinstance(one, PartsConfig) else one for one in config.outputs]
    steps = [(step.uses_combiner, step.checkpoint) for step in config.steps]
    shape = config.layout | {"the division of its output": digest_of(outputs, steps)}
    for one in task.work.ranges if isinstance(task.work, Split) else ():
        file = one.file
        name = "its input" if file.format is None else file.name
        facts = file.identity, file.size, file.format, file.compression, file.splittable, one.end
        shape[name] = digest_of(shape.get(name), facts)
    return shape


def circumstances_of(config: StageConfig, task: Task) -> dict[str, str]:
    """What a task can find out, but few do. Only reuse goes by these."""
    ranges = task.work.ranges if isinstance(task.work, Split) else ()
    seeds = {
        name: config.seeds.get(name) or config.seeds.get(PYTHONS) for name in (PYTHONS, NUMPYS)
    }
    seeds[OWN] = config.seeds.get(OWN, "")
    return {
        **{name: digest_of(seed, config.stream) for name, seed in seeds.items()},
        INDEX: digest_of(task.attempt.index, [one.file.name for one in ranges]),
        COUNTERS: digest_of([step.earlier_counters for step in config.steps]),
        CHECKS: digest_of([step.settings.check_combiner for step in config.steps]),
    }


def unknown_input(task: Task) -> str:
    """The name of any file of the task's that could change with no sign."""
    ranges = task.work.ranges if isinstance(task.work, Split) else ()
    return next((one.file.name for one in ranges if not one.file.identity), "")
