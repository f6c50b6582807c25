"""Whether a step's map can run in the tasks of the step before, and no result change."""

from collections.abc import Sequence
from enum import Enum
from types import BuiltinFunctionType, CellType, FunctionType, MethodType

from overhand._submit.prepared import PreparedStep
from overhand._submit.seeding import program_of
from overhand_core.api.job import Job
from overhand_core.code.snapshot import IsProgram, Snapshot
from overhand_core.names import is_generated, names_in
from overhand_core.plan.graph import Placement
from overhand_core.settings import SETTINGS
from overhand_core.steps.base import Step

# Whatever can change inside one of these is met apart from it.
_HOLDERS = (
    *(type, FunctionType, MethodType, staticmethod, classmethod, property),
    *(BuiltinFunctionType, tuple, frozenset, Enum),
)


def can_join(earlier: list[PreparedStep], step: PreparedStep) -> bool:
    """`earlier` are the steps that already run in the stage."""
    is_sampled = step.shuffle and step.shuffle.placement is Placement.SAMPLED
    if step.settings.split_size or is_sampled or not step.code.may_be_fused:
        return False
    if any(before.code.holds_generator for before in earlier):  # A task has one step's seeds.
        return False
    if _attempt_rules(step) != _attempt_rules(earlier[0]):
        return False
    return not _would_notice([before.code for before in earlier], step.code)


def _attempt_rules(step: PreparedStep) -> dict[str, object]:
    return step.settings.where(lambda setting: setting.must_match_to_fuse)


def _would_notice(earlier: Sequence[Step], later: Step) -> bool:
    """Whether the later one needs the others' totals, or they might share some state."""
    is_program = program_of(step.job for step in (*earlier, later))
    first, second = _snapshot(earlier, is_program), _snapshot([later], is_program)
    if "counters" in second.names:
        return True
    ours, theirs = first.objects(), second.objects()
    functions = [obj for obj in (ours | theirs).values() if isinstance(obj, FunctionType)]
    shared = [ours[key] for key in ours.keys() & theirs.keys()]
    owners = [obj for obj in shared if isinstance(obj, type | FunctionType)]
    harmless = {id(vars(owner)) for owner in owners if isinstance(owner, FunctionType)}
    harmless |= _settings_of(later.job).objects().keys()
    harmless |= {id(cell) for function in functions for cell in _class_cells(function)}
    if any(id(obj) not in harmless and not isinstance(obj, _HOLDERS) for obj in shared):
        return True
    # What is left is a variable that holds a constant, and is given another.
    named_by_both = first.names & second.names
    spaces = [*map(vars, owners), *(function.__globals__ for function in functions)]
    codes = (function.__code__ for function in functions)
    for names in (names_in(code) for code in codes if not is_generated(code)):
        attributes = (
            name for name in names.assigned_attributes if any(name in space for space in spaces)
        )
        if not named_by_both.isdisjoint((*names.assigned_globals, *attributes)):
            return True
    return False


def _snapshot(steps: Sequence[Step], is_program: IsProgram) -> Snapshot:
    snapshot = Snapshot(is_program)
    for step in steps:
        snapshot.add([type(step.job), *step.parameters().values()])
    return snapshot


def _settings_of(job: Job | None) -> Snapshot:
    """Without what the program's own code in them leads to."""
    snapshot = Snapshot(lambda _: False)
    snapshot.add(getattr(job, name) for name in SETTINGS)
    return snapshot


def _class_cells(function: FunctionType) -> list[CellType]:
    """Python gives one to each method that calls `super()`."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return [cell for name, cell in cells if name == "__class__"]
