"""The structs and the protobuf messages say the same things."""

import enum
import random
import types
import typing

import msgspec
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from overhand_core.errors import UsageError
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.messages import status, workers
from overhand_core.plan import graph, tasks
from overhand_core.plan.outcome import Outcome
from overhand_core.settings import Settings
from overhand_core.structs import FrozenStruct
from overhand_master.journal import Journal
from overhand_master.scheduler.effects import Effects, Ended
from overhand_proto import codec
from overhand_proto.v1 import jobs_pb2, plan_pb2, profile_pb2, shuffle_pb2, tasks_pb2, workers_pb2

FILES = [
    m.DESCRIPTOR for m in (jobs_pb2, plan_pb2, profile_pb2, shuffle_pb2, tasks_pb2, workers_pb2)
]
MESSAGES = {name: kind for file in FILES for name, kind in file.message_types_by_name.items()}
ENUMS = {name: kind for file in FILES for name, kind in file.enum_types_by_name.items()}
ENVELOPES = {
    "FromWorker": workers.FromWorker,
    "ToWorker": workers.ToWorker,
    "Source": graph.Source,
    "Target": graph.Target,
    "OutputConfig": tasks.OutputConfig,
}
SCALARS = {
    FieldDescriptor.TYPE_BOOL: [False, True],
    FieldDescriptor.TYPE_STRING: ["", "a", "ключ\0"],
    FieldDescriptor.TYPE_BYTES: [b"", b"\xff\0"],
    FieldDescriptor.TYPE_DOUBLE: [0.0, 0.1, float("inf")],
    FieldDescriptor.TYPE_UINT32: [0, 7, 2**32 - 1],
    FieldDescriptor.TYPE_UINT64: [0, 7, 2**64 - 1],
    FieldDescriptor.TYPE_FIXED64: [0, 7, 2**64 - 1],
    FieldDescriptor.TYPE_INT64: [0, -(2**63), 2**63 - 1],
    FieldDescriptor.TYPE_SINT64: [0, -(2**63), 2**63 - 1],
}


def reachable(hints):
    for hint in hints:
        yield from reachable(typing.get_args(hint))
        if isinstance(hint, enum.EnumType | type(msgspec.Struct)):
            yield hint
        if isinstance(hint, type(msgspec.Struct)):
            yield from reachable(typing.get_type_hints(hint).values())


ROOTS = [*vars(status).values(), *vars(workers).values(), graph.JobSpec]
BASES = {msgspec.Struct, FrozenStruct, enum.StrEnum}
KINDS = sorted(set(reachable(ROOTS)) - BASES, key=lambda k: k.__name__)
STRUCTS = [kind for kind in KINDS if issubclass(kind, msgspec.Struct) and kind is not Settings]


def assert_same_arms(union, oneof):
    arms = sorted(field.message_type.name for field in oneof.fields)
    assert arms == sorted(kind.__name__ for kind in typing.get_args(union))


def assert_same_type(hint, field):
    if issubclass(typing.get_origin(hint) or hint, types.UnionType):
        assert ENVELOPES[field.message_type.name] == hint
    elif hint is Settings:
        assert field.type == FieldDescriptor.TYPE_STRING
    elif declared := field.message_type or field.enum_type:
        assert declared.name == hint.__name__
    else:
        assert type(SCALARS[field.type][0]) is hint


@pytest.mark.parametrize("kind", STRUCTS)
def test_a_struct_and_its_message_have_the_same_fields(kind):
    message = MESSAGES[kind.__name__]
    unmatched = set(message.fields_by_name)
    for name, hint in typing.get_type_hints(kind).items():
        if oneof := message.oneofs_by_name.get(name):
            assert_same_arms(hint, oneof)
            unmatched -= {field.name for field in oneof.fields}
            continue
        unmatched.remove(name)
        field, arguments = message.fields_by_name[name], typing.get_args(hint)
        if arguments[:1] in [(InputFile,), (FileRange,)]:  # These may be many.
            assert (field.type, field.is_repeated) == (FieldDescriptor.TYPE_BYTES, False)
            continue
        assert field.is_repeated == (typing.get_origin(hint) in (tuple, dict))
        assert bool(field.containing_oneof) == (types.NoneType in arguments)  # `optional`
        if typing.get_origin(hint) is dict:
            for part, entry_field in zip(arguments, field.message_type.fields, strict=True):
                assert_same_type(part, entry_field)
        else:
            assert_same_type(arguments[0] if arguments else hint, field)
    assert not unmatched


@pytest.mark.parametrize("name", ENVELOPES)
def test_an_envelope_has_the_arms_of_its_union(name):
    (oneof,) = MESSAGES[name].oneofs
    assert_same_arms(ENVELOPES[name], oneof)
    assert len(oneof.fields) == len(MESSAGES[name].fields)


def test_enums_have_the_same_values():
    kinds = {kind.__name__: kind for kind in KINDS if issubclass(kind, enum.Enum)}
    assert kinds.keys() == ENUMS.keys()
    for name, declared in ENUMS.items():
        prefix, unspecified = declared.values_by_number[0].name.rsplit("_", 1)
        assert unspecified == "UNSPECIFIED"
        expected = {f"{prefix}_{value}" for value in (*kinds[name].__members__, unspecified)}
        assert set(declared.values_by_name) == expected


def random_struct(kind, rng):
    fields = MESSAGES[kind.__name__].fields_by_name
    hints = typing.get_type_hints(kind)
    return kind(*(random_value(hint, fields.get(name), rng) for name, hint in hints.items()))


def random_value(hint, field, rng):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        return tuple(random_value(arguments[0], field, rng) for _ in range(rng.randrange(3)))
    if origin is dict:
        keys, values = (SCALARS[part.type] for part in field.message_type.fields)
        return {key: rng.choice(values) for key in keys[: rng.randrange(4)]}
    if arguments:
        arm = rng.choice(arguments)
        return None if arm is types.NoneType else random_value(arm, field, rng)
    if hint is Settings:
        return rng.choice([Settings(), Settings(7, 1, 0.1, False, 10**18, False, True, "ab")])
    if issubclass(hint, msgspec.Struct):
        return random_struct(hint, rng)
    return rng.choice(list(hint) if issubclass(hint, enum.Enum) else SCALARS[field.type])


def test_settings_that_are_left_out_have_their_defaults():
    for text, expected in {"": Settings(), '{"reuse": true}': Settings(reuse=True)}.items():
        message = tasks_pb2.StepConfig(settings=text)
        assert codec.from_message(message, tasks.StepConfig).settings == expected


def sent(message):
    return type(message).FromString(message.SerializeToString())


@pytest.mark.parametrize("kind", STRUCTS)
def test_structs_arrive_as_they_were_sent(kind):
    message_class = GetMessageClass(MESSAGES[kind.__name__])
    for seed in range(40):
        struct = random_struct(kind, random.Random(seed))
        arrived = codec.from_message(sent(codec.to_message(struct, message_class)), kind)
        assert arrived == struct
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(arrived), type=kind) == struct


def test_the_history_keeps_all_that_clients_are_told():
    for seed in range(40):
        rng, journal = random.Random(seed), Journal(":memory:")
        report, outcome = random_struct(status.JobReport, rng), random_struct(Outcome, rng)
        journal.write(Effects(ended=[Ended(report, outcome)]))
        outcome = msgspec.structs.replace(outcome, is_collected=not outcome.in_store)
        assert journal.ended(report.id) == status.Update(report, outcome=outcome)
        journal.close()


@pytest.mark.parametrize("name", ENVELOPES)
def test_every_arm_arrives_in_its_envelope(name):
    union, envelope = ENVELOPES[name], GetMessageClass(MESSAGES[name])
    for kind in typing.get_args(union):
        struct = random_struct(kind, random.Random(1))
        assert codec.unwrap(sent(codec.wrap(struct, envelope)), union) == struct


@pytest.mark.parametrize(
    ("message", "kind", "problem"),
    [
        (plan_pb2.Stage(), graph.Stage, "0 is not a Phase"),
        (plan_pb2.Stage(phase=99), graph.Stage, "99 is not a Phase"),
        (plan_pb2.Stage(phase="PHASE_MAP", inputs=[{}]), graph.Stage, "Source.kind is not set"),
        (tasks_pb2.Task(), tasks.Task, "Task.work is not set"),
        (tasks_pb2.StepConfig(settings="{"), tasks.StepConfig, "malformed: in Settings"),
        (tasks_pb2.StepConfig(settings='{"reuse": 2}'), tasks.StepConfig, "reuse"),
    ],
)
def test_what_is_unset_or_unknown_is_refused(message, kind, problem):
    with pytest.raises(UsageError, match=problem):
        codec.from_message(message, kind)
