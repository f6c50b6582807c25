"""What a bundle's code imports from outside the bundle, and so which packages it needs.

Every import counts, but for those under the script's guard, which only the client runs.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from overhand_core.origins import STANDARD
from overhand_core.traversal import reachable

from .pickling import CodePickler
from .source_file import SourceFile, imports_among
from .sources import locate, modules_behind
from .user_code import UserCode

_IMPORTS_UNSEEN = re.compile(r"\b(import_module|__import__|entry_points|pickle|joblib)\b")


class Imports:
    """The work is done on demand, because a local cluster has the client's packages already."""

    def __init__(self, code: UserCode, pickler: CodePickler, for_steps: Iterable[str]) -> None:
        """`for_steps` are the modules that the steps themselves import."""
        self._code, self._pickler, self._for_steps = code, pickler, set(for_steps)
        self._named = code.with_imports(pickler.modules | pickler.homes) | self._for_steps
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
        return self._following(self._pickler.modules | self._pickler.homes, self._anywhere_in)

    @functools.cached_property
    def required(self) -> set[str]:
        """Without these the job cannot even be loaded, so it is refused if one cannot be sent."""
        return self._following(self._pickler.modules - self._pickler.imported_late, self._on_import)

    @property
    def has_unseen(self) -> bool:
        """Whether the code may load modules that no import statement names."""
        texts = (source.text for name, source in self.sources.items() if name in self.wanted)
        return any(map(_IMPORTS_UNSEEN.search, (*texts, *self._pickler.listings.values())))

    def _following(
        self, starts: set[str], imports_of: Callable[[str, SourceFile], Iterable[str]]
    ) -> set[str]:
        def next_modules(name: str) -> Iterable[str]:
            imported = imports_of(name, self.sources[name]) if name in self.sources else ()
            return map(self._code.name_of, (name.rpartition(".")[0], *imported))

        return reachable(map(self._code.name_of, starts | self._for_steps), next_modules)

    def _on_import(self, name: str, source: SourceFile) -> Iterable[str]:
        return source.resolved(name, imports_among(source.statements))

    def _anywhere_in(self, name: str, source: SourceFile) -> Iterator[str]:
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
