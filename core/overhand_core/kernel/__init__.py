"""The record kernel: everything that happens once per pair.

`twin` is the specification in plain Python, and `compiled` is the same interface in Cython. They
make the same bytes. The compiled one is used wherever it was built, unless OVERHAND_KERNEL=python.
"""

import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

IS_COMPILED = (
    os.environ.get("OVERHAND_KERNEL") != "python"
    and sys.byteorder == "little"
    and find_spec("overhand_core.kernel.compiled") is not None
)

if TYPE_CHECKING or not IS_COMPILED:
    from . import twin as _chosen
else:
    from . import compiled as _chosen

Buffer = _chosen.Buffer
CallSink = _chosen.CallSink
Census = _chosen.Census
Merger = _chosen.Merger
PairSink = _chosen.PairSink
Sink = _chosen.Sink
TextSink = _chosen.TextSink
decode_values = _chosen.decode_values
encode_key = _chosen.encode_key
named_rows = _chosen.named_rows
sift = _chosen.sift
split_lines = _chosen.split_lines
stable_hash = _chosen.stable_hash
