"""Letting a hook use `multiprocessing` as a script does."""

import multiprocessing
import multiprocessing.spawn
import multiprocessing.util
import os
from collections.abc import Callable
from typing import Any

from .pickle_tools import CallOnUnpickling

_get_preparation_data = multiprocessing.spawn.get_preparation_data


def start_children_with(function: Callable[..., object], *arguments: Any) -> None:
    """A child that is not forked would look for the program's file, which need not be here."""

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = _get_preparation_data(name)
        data.pop("init_main_from_name", None)
        data.pop("init_main_from_path", None)
        return {**data, "overhand": CallOnUnpickling(function, *arguments)}

    multiprocessing.spawn.get_preparation_data = get_preparation_data


def keep_sockets_in(folder: str) -> None:
    """A socket's path may have about a hundred bytes, and a scratch folder's can be longer."""
    settings = vars(multiprocessing.current_process())["_config"]
    if os.path.isdir("/proc/self/fd"):
        settings["tempdir"] = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_DIRECTORY)}"
    else:
        multiprocessing.util.get_temp_dir()  # It settles on the system's folder.
