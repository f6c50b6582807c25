"""The installed packages that this process has imported.

Those that came with the job are left out, since its fingerprints cover them.
"""

import os
import sys
import time
from collections import defaultdict

from overhand_core.origins import OUR_PACKAGES, is_local
from overhand_core.packages import sites
from overhand_core.reuse.dependencies import PackageStamp, stamp_of_files

Place = tuple[str, bytes]  # a package's name, and the folder that it is installed in


class ImportedPackages:
    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._modules: set[str] = set()
        self._stamps: dict[Place, PackageStamp] = {}
        self.doubt = ""  # why the files may no longer be what was imported

    def stamps(self) -> tuple[PackageStamp, ...]:
        """A package is stamped again only when more of its modules have been imported."""
        for (name, folder), files in sorted(self._new_files().items()):
            if known := self._stamps.get((name, folder)):
                files = [*known.files, *files]
                if known.stamp != stamp_of_files(folder, known.files):
                    self.doubt = f"{name} changed while it ran"
            shown = "Overhand" if name in OUR_PACKAGES else name
            stamp = stamp_of_files(folder, files)
            self._stamps[name, folder] = PackageStamp(shown, folder, tuple(files), stamp)
        return tuple(self._stamps.values())

    def _new_files(self) -> dict[Place, list[bytes]]:
        files = defaultdict[Place, list[bytes]](list)
        for name in sorted(sys.modules.keys() - self._modules):
            self._modules.add(name)
            top = name.partition(".")[0]
            if top in sys.stdlib_module_names:
                continue
            try:  # Asking a lazy module for an attribute would load it.
                path = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
                written_ns = os.stat(path).st_ctime_ns
            except (AttributeError, KeyError, OSError, TypeError):
                continue
            if path.startswith(sites.active()):
                continue
            folder = path.rpartition(f"/{top}/")[0] or os.path.dirname(path)
            place = top, os.fsencode(folder)
            if place in files or top in OUR_PACKAGES or not is_local(path):
                files[place].append(os.fsencode(path.removeprefix(f"{folder}/")))
                if written_ns > self._started_ns:
                    self.doubt = f"{top} changed while it ran"
        return files
