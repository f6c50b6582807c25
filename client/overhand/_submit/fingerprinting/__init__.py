"""What each stage's tasks can depend on, apart from their input and the files that they read.

To reuse work that is out of date would be a silently wrong result, so everything counts unless it
is plain that it cannot matter: comments and layout, the driver's own lines, and a definition whose
name is nowhere in what does count. Code that looks things up by a computed name makes all of that
kind count. An earlier stage's code counts for the later ones, to which its objects can travel.
"""

import functools
import os
import sys
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from overhand._submit.bundling.data import data_in
from overhand._submit.inputs import Listing
from overhand._submit.prepared import PreparedStep
from overhand_core import VERSION
from overhand_core.code.decimal_context import DecimalContext
from overhand_core.plan.graph import Links, Stage, reachable

from . import surroundings
from .library_settings import settings_of
from .modules import Modules
from .roles import job_classes, roles_in
from .survey import Survey
from .syntax import digest
from .values import Examiner, is_package

_FINDING_DATA = ("__file__", "__path__", "resources", "pkgutil", "pkg_resources")
_OPENING_UNSEEN = {"ctypes", "sqlite3", "dbm", "shelve"}  # of the standard library


def with_fingerprints(
    stages: Sequence[Stage],
    steps: Sequence[PreparedStep],
    listing: Listing,
    outputs: Sequence[str],
    is_inline: bool,
) -> tuple[Stage, ...]:
    """`outputs` are the client's paths."""
    program = _Program(stages, steps, listing, outputs, is_inline)
    inputs = list({os.path.dirname(file.path) for file in listing.files})
    return tuple(
        replace(
            stage,
            fingerprint=program.fingerprint(number),
            paths=program.paths(number, inputs, outputs),
        )
        for number, stage in enumerate(stages)
    )


class _Program:
    def __init__(
        self,
        stages: Sequence[Stage],
        steps: Sequence[PreparedStep],
        listing: Listing,
        outputs: Sequence[str],
        is_inline: bool,
    ) -> None:
        self._stages, self._steps, self._is_inline = stages, steps, is_inline
        self._links, self._definitions = Links(tuple(stages)), listing.definitions()
        self._held_for_libraries = functools.cache(self._texts_and_folders)
        self._inputs = {file.path for file in listing.files}
        self._within_outputs = tuple(os.path.join(output, "") for output in outputs)
        self._modules, self._examiner = Modules(), Examiner(job_classes(steps))
        self._roles = [list(roles_in(stage, steps)) for stage in stages]
        side_files = {path for step in steps for path in step.side_files.values()}
        self._side_files = {path: surroundings.digest_of_file(path) for path in side_files}
        # A task's process loads every step, and importing a module may change anything.
        self._loaded: set[str] = set()
        whole = self._survey(range(len(stages)))
        self._loaded = set(filter(self._modules.source, whole.homes))
        if is_inline:  # What is in them was worked out from files that no witness has seen read.
            for cache in whole.caches:
                cache.cache_clear()

    def _survey(self, stages: Iterable[int]) -> Survey:
        survey = Survey(self._modules, self._examiner, self._is_inline)
        survey.imported |= self._loaded
        survey.follow((role for stage in stages for role in self._roles[stage]), self._definitions)
        return survey

    def fingerprint(self, number: int) -> dict[str, str]:
        survey = self._survey(sorted(reachable([number], self._links.parents.__getitem__)))
        facts: dict[str, object] = {
            "Overhand": VERSION,
            "the Python": sys.version,
            "the runner": self._is_inline,
            "the decimal context": DecimalContext.here(),
        }
        for position, step in enumerate(self._stages[number].steps):
            for name, path in self._steps[step].side_files.items():
                title = f"the side file {name}"
                facts[title] = facts.get(title), position, self._side_files[path]
        if surroundings.reads_arguments(survey.mentions):
            facts["the command line"] = sys.argv
        if self._is_inline:
            tops = {home.partition(".")[0].lstrip("_") for home in survey.homes}
            for name, settings in settings_of(tops).items():
                facts[f"a setting of {name}"] = self._examiner.examine(settings).digest
        if seeds := surroundings.seeds(survey.mentions, self._uses_packages(survey)):
            facts["the random seed"] = seeds
        if any(map(survey.mentions.has, _FINDING_DATA)):
            sources = filter(None, map(self._modules.source, survey.imported))
            packages = (source.filename for source in sources if source.is_package)
            facts["the program's folder"] = sorted(survey.folders)
            facts["a package's data"] = data_in(packages)
        if matches := self._matches(number):
            facts["the list of files that fit a name in its code"] = matches
        return survey.digests() | {title: digest(fact) for title, fact in facts.items()}

    def _uses_packages(self, survey: Survey) -> bool:
        tops = {home.partition(".")[0] for home in survey.homes}
        return any(is_package(top) and not self._modules.source(top) for top in tops)

    def paths(self, number: int, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
        if not (held := self._held_for_libraries(number)):
            return ()
        # The current folder is never watched whole. It tells the witness that there is such code.
        return os.curdir, *surroundings.paths_among(*held, inputs, outputs), *self._matches(number)

    def _matches(self, number: int) -> list[str]:
        held = self._held_for_libraries(number)
        matches = surroundings.matches_among(*held) - self._inputs if held else set()
        return sorted(path for path in matches if not path.startswith(self._within_outputs))

    def _texts_and_folders(self, number: int) -> tuple[set[str], set[str]] | None:
        """Only code that is not Python's can open a file without the witness being told."""
        survey = self._survey([number])
        codes = [self._steps[step].code for step in self._stages[number].steps]
        if not (
            self._uses_packages(survey)
            or survey.homes & _OPENING_UNSEEN
            or any(code.runs_programs for code in codes)
        ):
            return None
        finds_data = any(map(survey.mentions.has, _FINDING_DATA))
        return survey.mentions.texts, survey.folders if finds_data else set()
