"""A pipeline as its user wrote it: the calls, and the records that have passed between them."""

from collections import Counter, defaultdict
from collections.abc import Callable

from overhand_core.structs import FrozenStruct

from .graph import InputFiles, JobSpec, Phase, Stage, StepOrigin

_LONGEST_TITLE = 64

_Producer = tuple[int, int]  # a stage, and a step in it


class FlowEdge(FrozenStruct):
    source: int  # an earlier node
    records: int


class FlowNode(FrozenStruct):
    """One call in a pipeline."""

    name: str
    inputs: tuple[FlowEdge, ...]
    records: int  # that it has passed on, or written
    stages: tuple[int, ...]  # that may run it


def is_pipeline(spec: JobSpec) -> bool:
    return any(step.origin is StepOrigin.CALL for step in spec.steps)


def is_own(spec: JobSpec, step: int) -> bool:
    """Whether the user wrote the step."""
    return spec.steps[step].origin is not StepOrigin.COMPILER


def own_steps(spec: JobSpec, stage: Stage) -> list[str]:
    return [spec.steps[step].name for step in stage.steps if is_own(spec, step)]


def stage_title(spec: JobSpec, stage: Stage) -> str:
    """A title that fits beside a progress bar. Only a pipeline's stages have one."""
    if not is_pipeline(spec):
        return ""
    names = own_steps(spec, stage) or ["copy"]
    if stage.phase in (Phase.SAMPLE, Phase.CONFORM):
        names = [f"{'sample for' if stage.phase is Phase.SAMPLE else 'finish'} {names[-1]}"]
    elif stage.makes_buckets:  # Its last step is the first of the next stage.
        names = names[:-1] or [f"shuffle for {names[-1]}"]
    if len(" > ".join(names)) > _LONGEST_TITLE and len(names) > 2:
        names = [names[0], "...", names[-1]]
    title = " > ".join(names)
    return title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 3]}..."


def flow_of(spec: JobSpec, records_of: Callable[[int, int], int]) -> tuple[FlowNode, ...]:
    """`records_of` takes a stage and a step. A job that is no pipeline has no nodes.

    A join is one node, and has the same edges in both its forms.
    """
    if not is_pipeline(spec):
        return ()
    call_of = _calls_of_steps(spec)
    # These three are by call, which is known by the number of a step.
    stages: defaultdict[int, list[int]] = defaultdict(list)
    feeders: defaultdict[int, set[_Producer]] = defaultdict(set)
    made: Counter[int] = Counter()
    last_producers: dict[int, set[_Producer]] = {}  # by stage, those whose records come out of it
    for number, stage in enumerate(spec.stages):
        if stage.phase is Phase.SAMPLE:
            continue
        sources = (source for source in stage.inputs if not isinstance(source, InputFiles))
        producers = {producer for source in sources for producer in last_producers[source.stage]}
        for step in stage.steps:
            if is_own(spec, step) and stage.phase is not Phase.CONFORM:
                stages[call_of[step]].append(number)
                feeders[call_of[step]] |= producers
                made[call_of[step]] += records_of(number, step)
                producers = {(number, step)}
        last_producers[number] = producers

    positions = {call: position for position, call in enumerate(sorted(stages))}
    inputs: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by call, and then by source
    passed_on: Counter[int] = Counter()  # the most that any later call has had from each
    for call, producers in feeders.items():
        for number, step in sorted(producers):
            if call_of[step] != call:
                inputs[call][call_of[step]] += records_of(number, step)
        for source, records in inputs[call].items():
            passed_on[source] = max(records, passed_on[source])
    return tuple(
        FlowNode(
            spec.steps[call].name,
            tuple(FlowEdge(positions[source], records) for source, records in inputs[call].items()),
            passed_on.get(call, made[call]),
            tuple(stages[call]),
        )
        for call in positions
    )


def _calls_of_steps(spec: JobSpec) -> list[int]:
    """Each step is a call of its own, except that a join's are all the one that makes its table."""
    calls = list(range(len(spec.steps)))
    for stage in spec.stages:
        readers = [(table.step, table.sources) for table in stage.tables]
        for step, sources in (*readers, (stage.steps[0], stage.reduced)):
            for source in sources:
                producer = spec.stages[source.stage].steps[-1]
                if producer != step:
                    calls[step] = producer
    return calls
