"""What a bundle's code imports from outside the bundle, and so which packages it needs.

Every import counts, but for those under the script's guard, which only the client runs.
"""

import functools
import os
import re
from collections.abc import Iterator

from overhand_core.origins import STANDARD

from .pickling import CodePickler
from .source_file import SourceFile
from .sources import locate, modules_behind
from .user_code import UserCode

_IMPORTS_UNSEEN = re.compile(r"\b(import_module|__import__|entry_points|pickle|joblib)\b")


class Imports:
    """The work is done on demand, because a local cluster has the client's packages already."""

    def __init__(self, code: UserCode, pickler: CodePickler, for_steps: set[str]) -> None:
        """`for_steps` are the modules that the steps themselves import."""
        self._code, self._pickler = code, pickler
        self._starts = {*pickler.modules, *pickler.homes, *for_steps}
        self._loaded_at_once = pickler.modules - pickler.imported_late | for_steps
        self._named = code.with_imports(self._starts)
        self.sources = code.sources_of(self._named)

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """By name, each module outside the bundle and the standard library that may be meant."""
        names = self._named - self.sources.keys()
        return {name: file for name in names if (file := file_of(name))}

    @property
    def own_modules(self) -> dict[str, SourceFile]:
        """Those in the bundle that are not the script, nor inside a package that is there too."""
        regular = {name for name, source in self.sources.items() if os.path.isfile(source.filename)}
        outermost = sorted(name for name in regular if name.rpartition(".")[0] not in regular)
        return {name: self.sources[name] for name in outermost if not self._code.is_script(name)}

    @functools.cached_property
    def wanted(self) -> set[str]:
        return self._code.following(self._starts, self._anywhere_in)

    @functools.cached_property
    def required(self) -> set[str]:
        """Without these the job cannot even be loaded, so it is refused if one cannot be sent."""
        return self._code.following(self._loaded_at_once, SourceFile.modules_on_import)

    @property
    def has_unseen(self) -> bool:
        """Whether the code may load modules that no import statement names."""
        texts = (source.text for name, source in self.sources.items() if name in self.wanted)
        return any(map(_IMPORTS_UNSEEN.search, (*texts, *self._pickler.listings.values())))

    def _anywhere_in(self, source: SourceFile, name: str) -> Iterator[str]:
        yield from source.resolved(name, source.unguarded_imports)
        if not self._code.is_script(name):
            yield from modules_behind(self._code.globals_of(name))


def file_of(module: str) -> str | None:
    """Unless it is Python's or Overhand's, which every worker has."""
    top = module.partition(".")[0]
    if top in STANDARD or top in ("__main__", ""):
        return None
    file = locate(module)[0]
    return file if isinstance(file, str) else None
