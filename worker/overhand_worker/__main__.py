import gc

gc.disable()  # Importing makes no garbage, and a local cluster's first job is waiting.

from .cli import main  # noqa: E402

gc.freeze()
gc.enable()
main()
