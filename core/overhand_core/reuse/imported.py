"""The installed packages that this process has imported.

Those that came with the job are left out, since its fingerprints cover them.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator

from overhand_core.origins import OUR_PACKAGES, is_local
from overhand_core.packages import sites

from .seen import Package, stamp_of_files


class Imported:
    def __init__(self) -> None:
        self._met: set[str] = set()
        self._files = defaultdict[tuple[str, bytes], list[bytes]](list)  # by package and folder
        self._packages: dict[tuple[str, bytes], Package] = {}
        self.replaced = ""  # a package whose files may no longer be what was imported

    def packages(self, since_ns: int) -> tuple[Package, ...]:
        """Each as it was when it was first met. None should have been written since that time."""
        for name, folder in sorted(set(self._note_new_modules(since_ns))):
            files = tuple(self._files[name, folder])
            known = self._packages.get((name, folder))
            if known and known.stamp != stamp_of_files(folder, known.files):
                self.replaced = name
            shown = "Overhand" if name in OUR_PACKAGES else name
            self._packages[name, folder] = Package(
                shown, folder, files, stamp_of_files(folder, files)
            )
        return tuple(self._packages.values())

    def _note_new_modules(self, since_ns: int) -> Iterator[tuple[str, bytes]]:
        for name in sorted(sys.modules.keys() - self._met):
            self._met.add(name)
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
            folder, found, rest = path.rpartition(f"/{top}/")
            if not found:
                folder, rest = os.path.split(path)
            place = top, os.fsencode(folder)
            if place in self._files or top in OUR_PACKAGES or not is_local(path):
                if written_ns > since_ns:
                    self.replaced = top
                self._files[place].append(os.fsencode(f"{top}/{rest}" if found else rest))
                yield place
