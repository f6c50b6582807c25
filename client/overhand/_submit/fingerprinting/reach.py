"""A digest of all that a few hooks depend on, which the rest of the job has no part in.

A stage's fingerprint takes in whatever its modules do on import, and a mend often changes that. So
this goes by the live objects, which have what came of it, and by source only where there are none.
"""

import builtins
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import FunctionType, MemberDescriptorType
from typing import Any

from overhand._submit.prepared import PreparedStep
from overhand_core.api.job import HOOKS, Job
from overhand_core.reuse.seen import stamp_of_files

from . import surroundings
from .mentions import Finds, mentions_in
from .modules import Modules
from .roles import Role
from .survey import Survey, lets_go
from .syntax import digest
from .values import Examiner, is_library, members_of

_RUN_BY_THE_CLIENT = ("__init__", "__post_init__")  # What they did is in the job's attributes.
_RUN_UNASKED = ("__getattr__", "__getattribute__", "__getstate__", "__setstate__", "__reduce__")


def digest_of_reach(
    step: PreparedStep, hooks: Collection[str], used: object, is_inline: bool
) -> str:
    """Of these hooks of the job, and of an object that is `used` beside them."""
    parts = _Parts(Job() if step.code.job is None else step.code.job)
    reach = parts.survey(hooks, used)
    if feeding := set(parts.that_feed(reach)):
        reach = parts.survey({*hooks, *feeding}, used)
    # Not the titles, which have the script's name in them.
    return digest(sorted(reach.digests().values()), list(_from_outside(reach, step, is_inline)))


class _Parts:
    """A job's attributes and members by name alone, so that a subclass changes only its own."""

    def __init__(self, job: Job) -> None:
        self._job = job
        classes = [] if hasattr(type(job), "_overhand_adapter") else type(job).__mro__[::-1]
        classes = [cls for cls in classes if cls not in Job.__mro__]
        own = [cls for cls in classes if not is_library(cls.__module__)]
        # A mend may be in another script, to which the first one is no longer __main__.
        self._examiner = Examiner(own, unnamed=own[0].__module__ if own else "")
        self._modules = Modules()
        self._members = defaultdict[str, list[Any]](list)
        for cls in classes:
            for name, member in members_of(cls).items():
                if isinstance(member, MemberDescriptorType):  # a slot
                    member = getattr(job, name, None)
                self._members[name].append(member)

    def survey(self, hooks: Collection[str], used: object) -> "_Reach":
        names = [*self._members, *vars(self._job)] if hooks else []
        values = {name: (vars(self._job).get(name), *self._members[name]) for name in names}
        reach = _Reach(self._modules, self._examiner, is_inline=True)
        reach.follow([Role(type(self._job), frozenset(hooks), {"": used}, values)], ())
        return reach

    def that_feed(self, reach: "_Reach") -> Iterator[str]:
        """The methods that may leave something for it to read."""
        read = reach.mentions.attributes | reach.mentions.words | reach.names
        for name, members in self._members.items():
            codes = (one.__code__ for one in members if isinstance(one, FunctionType))
            assigned = (read & mentions_in(code).assigned for code in codes)
            if read and name not in _RUN_BY_THE_CLIENT and any(assigned):
                yield name
        if "setup" in self._members and self._setup_may_feed(reach, read):
            yield "setup"

    def _setup_may_feed(self, reach: "_Reach", read: set[str]) -> bool:
        if reach.holds_changeable or reach.may_find_anything:
            return True
        if not read:
            return False
        setup = self.survey(["setup"], None)
        return bool(
            read & setup.mentions.assigned
            or reach.libraries & setup.libraries  # which may have settings
            or setup.may_find_anything
        )


class _Reach(Survey):
    @property
    def names(self) -> set[str]:
        return self.mentions.names - vars(builtins).keys()

    @property
    def libraries(self) -> set[str]:
        """Those that it holds as modules."""
        return set(filter(is_library, self._held_modules)) - {"overhand"}

    @property
    def may_find_anything(self) -> bool:
        is_by_name = Finds.ATTRIBUTES in self.mentions.finds or self.mentions.has("setattr")
        return is_by_name or self._self_is_loose

    def _take_parameter(self, name: str, position: int, value: Any) -> None:
        _, *members = value
        for member in members:
            # What a library's method asks of the job is not looked into.
            is_unseen = isinstance(member, FunctionType) and is_library(member.__module__)
            self._self_is_loose |= is_unseen or lets_go(name, member)
        super()._take_parameter(name, position, value)

    def _is_asked_for(self, member: str, hooks: set[str] | frozenset[str]) -> bool:
        if member in hooks or member in self.mentions.attributes or member in _RUN_UNASKED:
            return True
        if member in HOOKS or member in _RUN_BY_THE_CLIENT:
            return False
        if member.startswith("__"):
            return self.may_find_anything
        return super()._is_asked_for(member, hooks)

    def _homes_to_read(self) -> list[str]:
        return [home for home in self.imported if home not in sys.modules]


def _from_outside(reach: _Reach, step: PreparedStep, is_inline: bool) -> Iterator[object]:
    """No witness watches a job that has no `reuse`, so this goes by the names in its code."""
    mentions = reach.mentions
    yield sorted(step.requirements)
    if mentions.has("file"):
        yield {name: surroundings.digest_of_file(one) for name, one in step.side_files.items()}
    if is_inline and mentions.has("hash"):  # Workers all have one seed for it, in every job.
        yield hash("text")
    if mentions.has("environ") or mentions.has("getenv"):
        yield sorted(item for item in os.environ.items() if item[0] in mentions.texts)
    if surroundings.reads_arguments(mentions):
        yield sys.argv
    folders = reach.folders if mentions.has("__file__") else ()
    paths = surroundings.matches_among(mentions.texts, folders)
    paths.update(surroundings.paths_among(mentions.texts, folders, (), ()))
    files = sorted(map(os.path.abspath, filter(os.path.isfile, paths)))
    yield stamp_of_files(b"", map(os.fsencode, files))
