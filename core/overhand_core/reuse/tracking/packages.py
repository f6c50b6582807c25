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


class PackageTracker:
    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._modules: set[str] = set()
        self.stamps: list[PackageStamp] = []  # A package has several, if it was imported in parts.
        self.doubt = ""  # why the files may no longer be what was imported

    def stamp_new_modules(self) -> None:
        # By a package's name, and the folder that it is installed in.
        files = defaultdict[tuple[str, bytes], list[bytes]](list)
        for name in sorted(sys.modules.keys() - self._modules):
            self._modules.add(name)
            top = name.partition(".")[0]
            try:  # Asking a lazy module for an attribute would load it.
                path = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
                if top in sys.stdlib_module_names or path.startswith(sites.active()):
                    continue
                written_ns = os.stat(path).st_ctime_ns
            except (AttributeError, KeyError, OSError, TypeError):
                continue
            folder = path.rpartition(f"/{top}/")[0] or os.path.dirname(path)
            place = "Overhand" if top in OUR_PACKAGES else top, os.fsencode(folder)
            if place in files or top in OUR_PACKAGES or not is_local(path):
                files[place].append(os.fsencode(path.removeprefix(f"{folder}/")))
                if written_ns > self._started_ns:
                    self.doubt = f"{top} changed while it ran"
        for (package, site), names in files.items():
            self.stamps.append(PackageStamp(package, site, names, stamp_of_files(site, names)))
