"""What keeps every engine on this machine, and quiet."""

import os

LOCAL = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAFT_PROGRESS_BAR": "0",
    "DAFT_RUNNER": "native",
    "DO_NOT_TRACK": "1",
    "OVERHAND_CLUSTER": "local",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def path_with(folder):
    """A PYTHONPATH that has this folder first."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
