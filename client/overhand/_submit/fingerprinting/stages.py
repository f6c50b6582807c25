"""A stage's *fingerprint*: all that its tasks can depend on, but for what they observe as they run.

It is a digest of the closure of the stage's steps, and of those of the stages before it, whose
objects can travel to it. A worker sees nothing of the program but the bundle, so this is complete
as long as the closure is. Files, packages, the environment and chance are for the task to note.
"""

import functools
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit.bundling.closure import Closure
from overhand._submit.bundling.data import data_in
from overhand._submit.bundling.sources import is_package
from overhand._submit.bundling.user_code import UserCode
from overhand._submit.inputs import Listing
from overhand._submit.prepared import PreparedStep
from overhand_core import VERSION
from overhand_core.api.aggregates import Merged
from overhand_core.code.process_settings import DecimalContext
from overhand_core.digests import digest_of_file
from overhand_core.origins import is_local
from overhand_core.packages.environment import metadata_in, normal
from overhand_core.plan.graph import Links, Phase, Stage, ToParts
from overhand_core.traversal import reachable

from . import named_files
from .code_digests import Digests, digest

_MAPPING = {"setup", "map", "finish_map", "partition", "combine", "group"}
_REDUCING = {"setup", "combine", "group", "reduce", "finish_reduce"}
_OPENING_UNSEEN = {"ctypes", "sqlite3", "dbm", "shelve"}  # of the standard library


def with_fingerprints(
    stages: Sequence[Stage],
    steps: Sequence[PreparedStep],
    code: UserCode,
    listing: Listing,
    outputs: Sequence[str],
) -> tuple[Stage, ...]:
    """`outputs` are the client's paths."""
    links, digests, definitions = Links(tuple(stages)), Digests(), listing.definitions()
    digest_of_side_file = functools.cache(digest_of_file)
    # A task's process loads every step, and importing a module may change anything.
    everything = Closure(code)
    for step in steps:
        everything.add_step(step.code)
    imported = set(filter(code.source, everything.modules))
    packages_import = any(map(is_package, everything.modules)) and _packages_may_import_the_users()

    def fingerprinted(number: int, stage: Stage) -> Stage:
        closure, values = Closure(code), dict[str, Any]()
        closure.add_definitions(definitions)
        for earlier in sorted(reachable([number], links.parents.__getitem__)):
            _add_stage(closure, values, stages[earlier], steps)
        digests.of_closure(closure, values)
        direct_texts = digests.texts
        closure.is_open |= packages_import
        closure.widen(imported)
        fingerprint = digests.of_closure(closure, values)
        facts = _surroundings(closure)
        for step in stage.steps:
            for name, path in steps[step].side_files.items():
                title = f"the side file {name}"
                facts[title] = facts.get(title), digest_of_side_file(path)
        paths: list[str] = []
        runs_programs = any(steps[step].code.runs_programs for step in stage.steps)
        if runs_programs or _may_open_unseen(closure):
            folders = named_files.folders_of(closure)
            matches = named_files.matches_among(digests.texts, folders, listing, outputs)
            facts["the list of files that fit a name in its code"] = matches
            # The current folder is never watched whole. It tells the task that there is such code.
            paths += os.curdir, *matches
            named = named_files.paths_among(digests.texts, folders, listing, outputs)
            direct = named_files.paths_among(direct_texts, folders, listing, outputs)
            # A folder that is named only as a module is imported is most likely the driver's.
            paths += (
                path
                for path in named
                if closure.is_open or path in direct or not os.path.isdir(path)
            )
        fingerprint |= {title: digest(fact) for title, fact in facts.items()}
        return replace(stage, fingerprint=fingerprint, paths=tuple(paths))

    return tuple(fingerprinted(number, stage) for number, stage in enumerate(stages))


def _add_stage(
    closure: Closure, values: dict[str, Any], stage: Stage, steps: Sequence[PreparedStep]
) -> None:
    """Add what the stage uses of its steps. A job's map and its reduce are in different stages."""
    is_output = any(isinstance(target, ToParts) and target.is_output for target in stage.outputs)
    is_shuffled = not all(isinstance(target, ToParts) for target in stage.outputs)
    for position, number in enumerate(stage.steps):
        step, settings = steps[number].code, steps[number].settings
        reduces = position == 0 and stage.phase is Phase.REDUCE
        is_last = position == len(stage.steps) - 1
        hooks = _REDUCING if reduces else _MAPPING
        # Whether the combiner may be used is found by trying it together with `reduce`.
        is_checked = "combine" in step.hooks() and settings.check_combiner
        if is_checked or isinstance(step.hooks().get("reduce"), Merged):
            hooks = hooks | _REDUCING
        parts: dict[str, Any] = {
            f"the setting {name}": value
            for name, value in settings.where(lambda setting: setting.affects_results).items()
        }
        parts["the input format"] = () if reduces else step.input_formats
        if is_last and is_shuffled:
            parts["the partitioner"] = step.partitioner
        if is_last and is_output:
            parts["the output format"] = step.output
            hooks = hooks | {"folder"}
        title = f"the step {step.label.partition('(')[0]}"
        parts[title] = type(step), type(step.job), reduces
        if step.job is None or step.runs_programs:
            parts[title] += (step.what_matters(is_last and is_shuffled and not reduces),)
        else:
            closure.add_job(step.job, hooks)
        closure.add(*parts.values())
        for title, value in parts.items():
            values.setdefault(title, []).append((number, value))


def _surroundings(closure: Closure) -> dict[str, object]:
    facts: dict[str, object] = {
        "Overhand": VERSION,
        "the Python": sys.version,
        "the decimal context": DecimalContext.here(),
        "the command line": named_files.arguments_read_by(closure),
    }
    if folders := named_files.folders_of(closure):
        sources = filter(None, map(closure.code.source, closure.modules))
        facts["the program's folder"] = sorted(folders)
        facts["a package's data"] = data_in(
            source.filename for source in sources if source.is_package
        )
    return facts


def _may_open_unseen(closure: Closure) -> bool:
    """Only code that is not Python's can open a file without the task being told."""
    return any(is_package(name) or name in _OPENING_UNSEEN for name in closure.modules)


def _packages_may_import_the_users() -> bool:
    """One that the user has built may import their modules, as may one that needs an editable."""
    installed = metadata_in(sys.path)
    installed.pop("overhand", None)
    from importlib.metadata import PathDistribution  # It is slow to import.

    editables, needed = set[str](), set[str]()
    for name, metadata in installed.items():
        package = PathDistribution(metadata)
        address = package.read_text("direct_url.json") or ""
        if re.search(r'"editable":\s*true', address) or is_local(str(metadata)):
            editables.add(name)
        elif address and not (package.read_text("INSTALLER") or "").startswith("conda"):
            return True
        else:
            text = package.read_text("METADATA") or ""
            needed.update(map(normal, re.findall(r"(?m)^Requires-Dist: *([\w.-]+)", text)))
    return not editables.isdisjoint(needed)
