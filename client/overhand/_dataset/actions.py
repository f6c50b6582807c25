"""What is asked of a dataset, as a job to submit."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec.structs import replace

from overhand._daemons import expect_tables
from overhand._display import say
from overhand._results.result import Result
from overhand._submit.checks.outputs import checked_output, stem_of, style_of
from overhand._submit.compiler.builder import Branches, GraphBuilder, then
from overhand._submit.compiler.call import Call
from overhand._submit.compiler.former_columns import last_describers
from overhand._submit.compiler.recipe import Node, compile_recipe
from overhand._submit.seeding import note_draws
from overhand._submit.submission import PathLike, Submission
from overhand_core.api.job import Job
from overhand_core.code.bundle import refuse_while_importing
from overhand_core.errors import UsageError, short
from overhand_core.files.descriptions import Output
from overhand_core.formats.base import Format
from overhand_core.formats.csv import Csv
from overhand_core.formats.text import Text
from overhand_core.plan.graph import Phase, Placement, Side, ToBuckets
from overhand_core.settings import SETTINGS, Scope
from overhand_core.steps.base import PartStyle
from overhand_core.steps.items import Keep
from overhand_core.steps.partitioning import ByFolder, WriteFolders
from overhand_core.steps.writing import Write


class JobRunner(Protocol):
    def run_prepared(self, submission: Submission) -> Result: ...


# For a function that makes its runner on first use: what it can do while the job is prepared.
GETTING_READY: dict[Callable[[], JobRunner], Callable[[], AbstractContextManager[None]]] = {}


@dataclass(frozen=True)
class Destination:
    path: PathLike
    format: Format | None
    compression: str | None
    partition_by: Sequence[str]
    overwrite: bool | str


@dataclass(frozen=True)
class Action:
    """Without a `destination`, the result is Records that have an item for each value."""

    call: Call
    node: Node
    settings: Mapping[str, Any] = field(default_factory=dict)
    destination: Destination | None = None
    is_cache: bool = False


def run(runner: Callable[[], JobRunner], *actions: Action) -> Result:
    with GETTING_READY.get(runner, nullcontext)():
        submission = prepare(*actions)  # A mistake is refused before any cluster is started.
        expect_tables(submission.uses_tables)
        client = runner()
    result = client.run_prepared(submission)
    if warning := note_draws(submission.code, [step.drawn for step in result.outcome.steps]):
        result.warnings.append(warning)
        say(f"Warning: {warning}")
    return result


def prepare(*actions: Action) -> Submission:
    """Several actions must all be writes."""
    refuse_while_importing()
    names = [action.settings["name"] for action in actions if "name" in action.settings]
    name = ", ".join(dict.fromkeys(names or (action.call.title for action in actions)))
    builder = GraphBuilder(_shared_settings(actions))
    ends = compile_recipe(builder, [action.node for action in actions])
    # The steps that write come last, because a Result finds its own by counting from the end.
    endings = [_arranged(builder, *pair) for pair in zip(actions, ends, strict=True)]
    outputs: list[Output] = []
    for number, (action, (branches, style)) in enumerate(zip(actions, endings, strict=True)):
        builder.columns_from = builder.describers[action.node]
        step, output = _ending(builder, action, style)
        builder.write(then(branches, step), number, bool(output.name))
        for other in outputs:
            _check_apart(other, output)
        outputs.append(output)
    return Submission.of(builder, name, *outputs)


def _shared_settings(actions: Sequence[Action]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for action in actions:
        for name, value in action.settings.items():
            is_its_own = name == "name" or SETTINGS[name].scope is Scope.OUTPUT
            if is_its_own or _are_alike(shared.setdefault(name, value), value):
                continue
            raise UsageError(
                f"The writes make one job, and one has {name}={short(shared[name])} while another "
                f"has {name}={short(value)}. Give them the same with with_settings."
            )
    if "input_format" in shared and any(
        "input_format" not in action.settings for action in actions
    ):
        raise UsageError(
            "The writes make one job, and only some have an input_format. Give the format to "
            "read(input, format) instead."
        )
    return shared


def _are_alike(value: Any, other: Any) -> bool:
    if type(value) is type(other) and hasattr(value, "__dict__"):  # a format or a partitioner
        return bool(value == other or vars(value) == vars(other))
    return bool(value == other)


def _check_apart(output: Output, other: Output) -> None:
    first, second = f"{output.path}/", f"{other.path}/"
    if first.startswith(second) or second.startswith(first):
        raise UsageError(
            f"The outputs {output.name} and {other.name} overlap. Give each a folder of its own, "
            "outside the others."
        )


def _arranged(
    builder: GraphBuilder, action: Action, branches: Branches
) -> tuple[Branches, PartStyle]:
    """The branches as they are to be written, and how."""
    is_reduced = any(branch.stage.phase is Phase.REDUCE for branch in branches)
    if not (place := action.destination):
        return branches, PartStyle(stem=stem_of(is_reduced))
    output_format = place.format or action.settings.get("output_format") or Job.output_format
    compression = place.compression or action.settings.get("compression")
    style = style_of(place.path, output_format, compression, is_reduced)
    style = dataclasses.replace(style, format=style.format.for_items())
    if not place.partition_by:
        return branches, style
    code = ByFolder(place.partition_by, keeps_numbers=not isinstance(style.format, Csv))
    targets = (target for stage in builder.stages for target in stage.outputs)
    if is_reduced and any(isinstance(one, ToBuckets) and one.reducers for one in targets):
        code.may_be_cut = False  # With `reducers` set, the output's files are promised.
    call = action.call._replace(label=f"partition_by({', '.join(place.partition_by)})")
    step = builder.step(code, call)
    (branch,) = builder.shuffled(branches, step, ToBuckets(Placement.BALANCED))
    # As on one side of a join, a large folder is divided among reducers by ranges of the maps.
    sources = tuple(replace(source, side=Side.LEFT) for source in branch.stage.reduced)
    return [branch.where(inputs=sources)], style


def _ending(builder: GraphBuilder, action: Action, style: PartStyle) -> tuple[int, Output]:
    """The number of the step that ends the branches, and the output that it writes."""
    if not (place := action.destination):
        step = builder.step(Keep(), action.call, output=style)
        return step, Output(typed=True, is_cache=action.is_cache)
    code = WriteFolders() if place.partition_by else Write()
    describers = (builder.steps[step].code for step in builder.columns_from)
    if isinstance(style.format, Text) and any(step.gives_its_keys for step in describers):
        code.missing_key = ""  # A group's key is data, so it keeps its field.
    former = last_describers(builder, action.node) if style.format.uses_tables else ()
    step = builder.step(code, action.call, output=style, observed_steps=former)
    return step, checked_output(
        place.path, place.overwrite, style, builder.input, builder.steps, place.partition_by
    )
