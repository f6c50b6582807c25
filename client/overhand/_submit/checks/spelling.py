"""Refusing a near miss of a setting or hook, which would otherwise be quietly ignored."""

import difflib
from collections.abc import Collection

from overhand._submit.bundling.closure import Closure
from overhand._submit.bundling.sources import is_local_module
from overhand._submit.bundling.user_code import UserCode
from overhand_core.api.job import HOOKS, Job
from overhand_core.code.bundle import homes_of
from overhand_core.errors import UsageError
from overhand_core.settings import SETTINGS

# What other frameworks call them, in lower case and without underscores.
_OTHER_NAMES = {
    "map": "mapper mapp maps mapfn mapfunc",
    "combine": "combiner",
    "reduce": "reducer reducefn reducefunc",
    "partition": "getpartition",
    "setup": "mapperinit reducerinit combinerinit setupmap setupreduce mapsetup reducesetup",
    "finish_map": "mapperfinal mapfinal finalmap mapfinish endmap cleanup teardown finish",
    "finish_reduce": "reducerfinal reducefinal finalreduce reducefinish endreduce cleanup teardown "
    "finish",
    "reducers": "numreducers nreducers numreduces numreducetasks reducetasks reducercount "
    "numberofreducers numreducer nreducer numpartitions npartitions partitions",
    "input_format": "inputfmt informat",
    "output_format": "outputfmt outformat",
    "compression": "compress",
    "files": "sidefiles",
    "max_attempts": "attempts maxretries",
    "task_timeout": "timeout",
    "skip_bad_records": "skipbad maxbadrecords",
}


def check_spelling(job: Job) -> None:
    homes = homes_of(job)
    classes = [cls for cls in type(job).__mro__ if cls.__module__ in homes]
    if not any(is_local_module(cls.__module__) for cls in classes):
        return
    given = {name: value for cls in reversed(classes) for name, value in vars(cls).items()}
    given |= vars(job)
    for name, value in given.items():
        if name.startswith("_") or name in HOOKS or name in SETTINGS:
            continue
        is_method = callable(value) or isinstance(value, staticmethod | classmethod)
        meant = _near(name, HOOKS if is_method else SETTINGS)
        if meant and given.keys().isdisjoint(meant) and name not in _names_read(job, given):
            what, kind = ("a method", "hook") if is_method else ("an attribute", "setting")
            raise UsageError(
                f"{type(job).__name__} has {what} {name}, but the {kind} is called "
                f"{' or '.join(meant)}. If the name is your own, start it with an underscore."
            )


def _near(name: str, known_names: Collection[str]) -> list[str]:
    """Those that the user may have meant by `name`."""
    plain = name.replace("_", "").lower()
    if synonyms := [known for known in known_names if plain in _OTHER_NAMES.get(known, "").split()]:
        return synonyms
    by_plain = {known.replace("_", ""): known for known in known_names}
    alike = [word for word in by_plain if word[0] == plain[0] and abs(len(word) - len(plain)) <= 2]
    jumbled = [word for word in alike if sorted(word) == sorted(plain)]
    return [by_plain[word] for word in jumbled or difflib.get_close_matches(plain, alike, 1, 0.82)]


def _names_read(job: Job, members: Collection[str]) -> set[str]:
    """The attributes that the job's methods may read, themselves or through any helper."""
    closure = Closure(UserCode())
    closure.add_job(job, members)
    names = closure.attributes | closure.names.texts  # A text may be for getattr.
    # A method that serves under another name too, as in `combine = add`, is used.
    return names | {getattr(getattr(job, hook), "__name__", "") for hook in HOOKS}
