"""A job with its input and output, checked and ready for any runner."""

import dataclasses
import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from overhand_core.api.aggregates import Merged
from overhand_core.api.job import Job
from overhand_core.audit import SUBMITTING
from overhand_core.code.bundle import Bundle, refuse_while_importing
from overhand_core.code.lasting import manager_in
from overhand_core.code.process_settings import ProcessSettings
from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.files.descriptions import InputFile, Output
from overhand_core.formats.base import Format
from overhand_core.plan.graph import (
    Capacity,
    JobSpec,
    PartsOf,
    ProcessStamps,
    Stage,
    StepOrigin,
    StepSpec,
)
from overhand_core.plan.splits import plan_splits
from overhand_core.steps.base import PartStyle, Step

from .bundling import build_bundle
from .bundling.imports import Imports
from .bundling.user_code import UserCode
from .chains import Chain, chain
from .checks.jobs import RESUME_VARIABLE, check_names, resolve, setting_of
from .checks.outputs import PathLike as PathLike
from .checks.outputs import checked_output, style_of
from .compiler.builder import GraphBuilder
from .compiler.shedding import needs_one_plan, with_shedding
from .fingerprinting.identities import identified
from .fingerprinting.outlines import outline_of, with_layouts
from .fingerprinting.stages import with_fingerprints
from .inputs import Listing, list_input
from .prepared import PreparedStep
from .seeding import take_seeds, with_seeds


@dataclass(frozen=True)
class Submission:
    """Its paths are the client's."""

    id: str
    name: str
    steps: list[PreparedStep]
    input: Listing
    output: Output
    stages: tuple[Stage, ...]
    published: tuple[PartsOf, ...]
    other_outputs: tuple[Output, ...] = ()
    warnings: tuple[str, ...] = ()
    user_code: UserCode = field(default_factory=UserCode)
    process: ProcessSettings = field(default_factory=ProcessSettings)

    @staticmethod
    def of(builder: GraphBuilder, name: str, output: Output, *others: Output) -> "Submission":
        sys.audit(SUBMITTING)
        graph = tuple(builder.stages), tuple(builder.published)
        return Submission(
            secrets.token_hex(6), name, builder.steps, builder.input, output, *graph, others
        )

    @property
    def is_pipeline(self) -> bool:
        return self.steps[0].code.job is None

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.output, *self.other_outputs

    @property
    def paths(self) -> Iterator[str]:
        """Of all that it reads and writes."""
        yield from (file.path for file in self.input.files)
        yield from (output.path for output in self.outputs)

    @property
    def formats(self) -> list[Format]:
        """Of each output."""
        if not self.other_outputs:
            return [self.steps[-1].code.output.format]
        writers = (self.stages[source.stage].steps[-1] for source in self.published)
        return [self.steps[step].code.output.format for step in writers]

    @property
    def code(self) -> list[Step]:
        return [step.code for step in self.steps]

    @property
    def reuse(self) -> bool:
        return any(step.settings.reuse for step in self.steps)

    @property
    def resume(self) -> str:
        return next(filter(None, (step.settings.resume for step in self.steps)), "")

    @property
    def uses_tables(self) -> bool:
        return any(code.uses_tables for code in self.code)

    @property
    def requirements(self) -> list[str]:
        return sorted({wanted for step in self.steps for wanted in step.requirements})

    def identified(self) -> "Submission":
        """With the identity that each input file has at this moment."""
        listing = dataclasses.replace(self.input, files=identified(self.input, self.reuse))
        return dataclasses.replace(self, input=listing)

    def spec(self, files: Sequence[InputFile], output: Output, *others: Output) -> JobSpec:
        """The job's graph, given its input and its outputs as its runner reaches them."""
        steps = tuple(_described(self.steps))
        stages = with_seeds(with_shedding(self.stages, self.code), self.code)
        return JobSpec(
            self.id,
            self.name,
            steps,
            stages,
            tuple(files),
            self.published,
            output,
            other_outputs=others or self.other_outputs,
            uses_tables=self.uses_tables,
            warnings=(*dict.fromkeys(self.input.warnings), *self.warnings),
            reuse=self.reuse,
            resume=self.resume or os.environ.get(RESUME_VARIABLE, ""),
            may_be_another=not self.resume,
            capacity=None if self.reuse or needs_one_plan(stages, self.code) else Capacity(),
        )

    def with_digests(self, spec: JobSpec) -> JobSpec:
        """For a runner that keeps finished tasks, and has to tell when they are still good."""
        stages = with_layouts(spec.stages, self.steps, self.user_code)
        if not self.reuse:
            return replace(spec, stages=stages)
        paths = [output.path for output in self.outputs if output.path]
        stages = with_fingerprints(stages, self.steps, self.user_code, self.input, paths)
        stamps = {
            os.fsdecode(name): digest_of(value) for name, value in self.process.variables.items()
        }
        return replace(spec, stages=stages, process=ProcessStamps(self.process.folder, stamps))

    def bundle(self) -> tuple[Bundle, Imports]:
        bundle, imports = build_bundle(self.code, self.input.definitions(), self.user_code)
        return replace(bundle, process=self.process), imports


def _described(steps: Sequence[PreparedStep]) -> Iterator[StepSpec]:
    """Their settings, with what the master has to know about their code."""
    first_steps: dict[int, int] = {}
    for number, step in enumerate(steps):
        code, hooks = step.code, step.code.hooks()
        manager = manager_in(code.function)
        first = first_steps.setdefault(id(manager), number)
        yield StepSpec(
            code.label,
            step.settings,
            has_combiner="combine" in hooks or isinstance(hooks.get("reduce"), Merged),
            resources=code.resources,
            enters=None if manager is None else first,
            outline=outline_of(code),
            origin=_origin_of(code),
            observed_steps=(*code.columns_from, *code.observed_steps),
        )


def _origin_of(step: Step) -> StepOrigin:
    if step.job is not None:
        return StepOrigin.JOB
    return StepOrigin.COMPILER if step.is_implicit else StepOrigin.CALL


def prepare(
    job: Job | Chain,
    given: object,
    output: PathLike | None,
    overwrite: bool | str,
    overrides: Mapping[str, Any],
) -> Submission:
    refuse_while_importing()
    check_names(overrides)
    given_chain = chain(job)
    jobs = given_chain.jobs
    steps = [resolve(jobs[n], given_chain.overrides_for(n, overrides)) for n in range(len(jobs))]
    listing = list_input(given, setting_of(jobs[0], overrides, "input_format"))
    plan_splits(listing.files, steps[0].settings.split_size)
    style = style_of(
        output,
        setting_of(jobs[-1], overrides, "output_format"),
        setting_of(jobs[-1], overrides, "compression"),
        is_reduced=steps[-1].shuffle is not None,
    )
    if isinstance(overwrite, str):
        if overwrite != "partitions" or "folder" not in steps[-1].code.hooks():
            raise UsageError(
                "overwrite must be True, False or, for a job that has a folder method, "
                '"partitions".'
            )
        style = dataclasses.replace(style, needs_folders=True)
    if output is None:
        place, style = Output(typed=True), PartStyle(stem=style.stem)
    else:
        place = checked_output(output, overwrite, style, listing, steps)
    steps[-1] = steps[-1].with_code(output=style)
    steps = [step.with_code(seeds=take_seeds([], step.code.job)) for step in steps]
    return of_jobs(steps, listing, place)


def of_jobs(steps: Sequence[PreparedStep], listing: Listing, output: Output) -> Submission:
    """Read, apply each job, and write. Pairs go from one to the next with no step in between."""
    builder = GraphBuilder({})
    branches = builder.read(listing)
    for step in steps[0].with_code(input_formats=tuple(listing.formats)), *steps[1:]:
        branches = builder.apply(branches, step)
    builder.write(branches, 0, bool(output.name))
    return Submission.of(builder, " > ".join(step.code.label for step in steps), output)
