"""MapReduce for Python. Start a pipeline with `read`, or subclass `Job` and give it to `run`."""

import importlib
from typing import TYPE_CHECKING, Any

from overhand_core import VERSION as __version__
from overhand_core.api.helpers import count, file
from overhand_core.api.job import Job
from overhand_core.api.partitioners import BalancedPartitioner, HashPartitioner, RangePartitioner
from overhand_core.errors import ClusterError, Error, JobCancelled, JobFailed, UsageError
from overhand_core.formats.base import Format
from overhand_core.formats.csv import Csv
from overhand_core.formats.json_array import Json
from overhand_core.formats.json_lines import JsonLines
from overhand_core.formats.parquet import Parquet
from overhand_core.formats.records import Records
from overhand_core.formats.text import Text
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.kernel import stable_hash
from overhand_core.kernel.keys import descending

from . import agg
from ._collector import collector_paused
from ._submit.chains import chain

if TYPE_CHECKING:
    from ._cluster.client import Client
    from ._cluster.handle import JobHandle
    from ._cluster.local import LocalCluster
    from ._dataset.dataset import Dataset
    from ._dataset.groups import Groups
    from ._dataset.writing import write_all
    from ._results.result import Result
    from ._run import from_items, read, run
    from ._submit.inputs import Input, Pairs

__all__ = [
    "BalancedPartitioner",
    "Client",
    "ClusterError",
    "Csv",
    "Dataset",
    "Error",
    "Format",
    "Groups",
    "HashPartitioner",
    "Input",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobHandle",
    "Json",
    "JsonLines",
    "LocalCluster",
    "Pairs",
    "Parquet",
    "RangePartitioner",
    "Records",
    "Result",
    "Text",
    "UsageError",
    "WholeFiles",
    "__version__",
    "agg",
    "chain",
    "count",
    "descending",
    "file",
    "from_items",
    "read",
    "run",
    "stable_hash",
    "write_all",
]

# Task processes import this package too, and must not load gRPC.
_LOADED_ON_USE = {
    "Client": "_cluster.client",
    "Dataset": "_dataset.dataset",
    "Groups": "_dataset.groups",
    "Input": "_submit.inputs",
    "JobHandle": "_cluster.handle",
    "LocalCluster": "_cluster.local",
    "Pairs": "_submit.inputs",
    "Result": "_results.result",
    "from_items": "_run",
    "read": "_run",
    "run": "_run",
    "write_all": "_dataset.writing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "spark":
            return importlib.import_module(".spark", __name__)
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'overhand' has no attribute {name!r}")
        with collector_paused():
            return getattr(importlib.import_module(f".{_LOADED_ON_USE[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
