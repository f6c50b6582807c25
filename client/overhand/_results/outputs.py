"""A Result for each of a job's outputs."""

from collections.abc import Sequence

from msgspec.structs import replace

from overhand_core.formats.base import Format
from overhand_core.plan.outcome import Outcome

from .result import Result


def result_of(
    job_id: str, name: str, seconds: float, outcome: Outcome, formats: Sequence[Format]
) -> Result:
    """The first output's Result, which holds the others. `formats` is empty if not known."""
    others = (
        replace(
            outcome,
            files=written.files,
            output=written.output,
            schemas=written.schemas,
            other_outputs=(),
        )
        for written in outcome.other_outputs
    )
    results = [
        Result(job_id, name, seconds, output_outcome) for output_outcome in (outcome, *others)
    ]
    for result, output_format in zip(results, formats, strict=False):
        result.format = output_format
    for outputs_after, result in enumerate(reversed(results)):
        result.outputs_after = outputs_after
        if result.outcome.output.partitioning:  # The part for an empty output may be left out.
            result.parts = [part for part in result.parts if "/" in part.name]
    results[0].others = results[1:]
    return results[0]
