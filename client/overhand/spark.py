"""The same job on an existing Spark cluster. Spark schedules, shuffles and retries."""

from typing import Any

from overhand_core.api.job import Job

from ._display import warn
from ._results.result import Result
from ._runners.spark.driver import run_prepared
from ._submit.chains import Chain
from ._submit.submission import PathLike, prepare

__all__ = ["run"]


def run(
    spark: Any,
    job: Job | Chain,
    input: object,
    output: PathLike | None = None,
    *,
    overwrite: bool | str = False,
    workspace: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Like `overhand.run`, given a SparkSession whose executors have Overhand installed.

    Without `output`, executors on other machines need a `workspace` that they can all reach.
    """
    result = run_prepared(spark, prepare(job, input, output, overwrite, settings), workspace)
    warn(result)
    return result
