"""A pipeline as its user wrote it: the calls, and the records that have passed between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct

from .graph import InputFiles, JobSpec, Phase, Stage, StepOrigin

_LONGEST_TITLE = 64

Maker = tuple[int, int]  # a stage, and a step in it


class FlowEdge(Struct, frozen=True):
    source: int  # an earlier node
    records: int


class FlowNode(Struct, frozen=True):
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
    """Short enough to stand beside a progress bar. A job's stages have none."""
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
    calls = _calls_of_steps(spec)
    stages: defaultdict[int, list[int]] = defaultdict(list)  # These three are by call.
    feeders: defaultdict[int, set[Maker]] = defaultdict(set)
    endings: defaultdict[int, set[Maker]] = defaultdict(set)
    last_makers: dict[int, set[Maker]] = {}  # by stage
    for number, stage in enumerate(spec.stages):
        if stage.phase is Phase.SAMPLE:
            continue
        sources = (source for source in stage.inputs if not isinstance(source, InputFiles))
        makers = {maker for source in sources for maker in last_makers[source.stage]}
        for step in () if stage.phase is Phase.CONFORM else stage.steps:
            if is_own(spec, step):
                call = calls.get(step, step)
                stages[call].append(number)
                feeders[call] |= {
                    maker for maker in makers if calls.get(maker[1], maker[1]) != call
                }
                makers = {(number, step)}
                endings[call] |= makers
        last_makers[number] = makers

    def total(makers: Iterable[Maker]) -> int:
        return sum(records_of(*maker) for maker in makers)

    positions = {call: position for position, call in enumerate(sorted(stages))}
    inputs: defaultdict[int, list[FlowEdge]] = defaultdict(list)
    passed_on: dict[int, int] = {}
    for call, makers in feeders.items():
        by_source: defaultdict[int, int] = defaultdict(int)
        for maker in sorted(makers):
            by_source[calls.get(maker[1], maker[1])] += records_of(*maker)
        for source, records in by_source.items():
            inputs[call].append(FlowEdge(positions[source], records))
            passed_on[source] = max(records, passed_on.get(source, 0))
    return tuple(
        FlowNode(
            spec.steps[call].name,
            tuple(inputs[call]),
            passed_on[call] if call in passed_on else total(endings[call]),
            tuple(stages[call]),
        )
        for call in positions
    )


def _calls_of_steps(spec: JobSpec) -> dict[int, int]:
    """A join is several steps. Each of the others maps to the step that makes the join's table."""
    calls = {}
    for stage in spec.stages:
        readers = [(table.step, table.sources) for table in stage.tables]
        for step, sources in (*readers, (stage.steps[0], stage.reduced)):
            for source in sources:
                if (maker := spec.stages[source.stage].steps[-1]) != step:
                    calls[step] = maker
    return calls
