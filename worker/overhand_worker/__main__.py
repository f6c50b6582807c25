import gc
import sys

gc.disable()  # Importing makes no garbage, and a local cluster's first job is waiting.
if not sys.flags.hash_randomization:  # as a fork server has it
    from .sandbox import forkserver

    forkserver.fork_spare()
from .cli import main  # noqa: E402

gc.freeze()
gc.enable()
main()
