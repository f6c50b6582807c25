"""Choosing the packages that follow a job. `overhand_core.packages` has the workers' side.

    what the job imports, and its `requirements`  >  a version of each, with its dependencies
    (`imported`)                                     (`choosing`, `resolving`)

Each version comes from the workers, if they have it; or else from the client's own installed files
(`installed`, `own`), if those will run there (`compatibility`); or else from the user's index
(`index`). So between machines of one kind nothing is looked up at all. Two rules hold throughout:

- A package that did not come from an index is never looked up in one, where a stranger may have
  published another of that name.
- Only wheels are fetched, so no setup.py runs, and only the client fetches them.
"""

from collections.abc import Callable

from overhand._submit.bundling.imports import Imports
from overhand._submit.requirements import of_the_script
from overhand._submit.submission import Submission
from overhand_core.files import filesystem
from overhand_core.origins import is_in_the_installation
from overhand_core.packages.environment import Environment, home

from .archives import PackagePlan


def plan_packages(
    submission: Submission,
    imports: Imports,
    environments: Callable[[], list[Environment]],
    is_local: bool,
    store: str,
    how_to_get_python: Callable[[str], str],
) -> list[PackagePlan]:
    """A plan for each kind of worker, the most complete first. Empty if no package matters.

    Calling `environments` asks the master. `is_local` says whether this process started the
    cluster, with its own Python.
    """
    requirements = [*submission.requirements, *of_the_script()]
    if not requirements:
        if is_local and all(map(is_in_the_installation, imports.files.values())):
            return []
        if not imports.files and not imports.own_modules:
            return []
    from .choosing import Chooser  # Its libraries take longer to import than a small job takes.

    uses_remote_files = any(map(filesystem.is_remote, (store, *submission.paths)))
    kinds: dict[object, PackagePlan] = {}
    for workers in environments():
        kind = workers.system, workers.home == home(), frozenset(workers.packages.items())
        if kind not in kinds:
            chooser = Chooser(imports, workers, uses_remote_files, how_to_get_python)
            kinds[kind] = chooser.plan(requirements, submission.uses_tables)
        kinds[kind].chosen_for.append(workers.id)
    return sorted(kinds.values(), key=lambda plan: -len(plan.archives))
