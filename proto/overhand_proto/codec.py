"""Between the model's structs and the protobuf messages of the same names.

Fields match by name, and an enum's values by the ends of their names. None is a field that is
not set. A union is a `oneof` with the field's name or, in a list, a message that holds only a
`oneof`: an envelope. A struct in a string field is JSON, so it can gain fields while the messages
stay as they are. A list in one bytes field is MessagePack, which is ten times as quick for a long
one. The converters for a type are built when it is first met.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from google.protobuf.message import Message
from msgspec import DecodeError, Struct, json, msgpack, structs

from overhand_core.errors import UsageError

M = TypeVar("M", bound=Message)
S = TypeVar("S", bound=Struct)
Convert = Callable[[Any], Any]


class _Converter(NamedTuple):
    write: Convert  # to what a message's constructor takes, which is a dict for a message
    read: Convert


def to_message(struct: Struct, kind: type[M]) -> M:
    return kind(**_struct(type(struct), kind.DESCRIPTOR).write(struct))


def from_message(message: Message, kind: type[S]) -> S:
    """Raises UsageError if an enum or a `oneof` is not set to anything known."""
    struct: S = _struct(kind, message.DESCRIPTOR).read(message)
    return struct


def wrap(struct: Struct, envelope: type[M]) -> M:
    return envelope(**_union(type(struct), envelope.DESCRIPTOR.oneofs[0]).write(struct))


def unwrap(envelope: Message, union: object) -> Any:
    return _union(union, envelope.DESCRIPTOR.oneofs[0]).read(envelope)


@cache
def _struct(kind: type[Struct], descriptor: Any) -> _Converter:
    writers = []
    unions = []
    readers = []
    for field in structs.fields(kind):
        name, hint = field.name, field.type
        if oneof := descriptor.oneofs_by_name.get(name):
            union = _union(hint, oneof)
            unions.append((name, union.write))
            readers.append(union.read)
            continue
        is_optional = NoneType in get_args(hint)
        value = _value(get_args(hint)[0] if is_optional else hint, descriptor.fields_by_name[name])
        if value:
            writers.append((name, value.write))
        readers.append(_field_reader(name, value, is_optional))

    def write(struct: Struct) -> dict[str, Any]:
        fields = structs.asdict(struct)
        for name, convert in writers:
            if fields[name] is not None:
                fields[name] = convert(fields[name])
        for name, convert in unions:
            fields.update(convert(fields.pop(name)))
        return fields

    return _Converter(write, lambda message: kind(*[read(message) for read in readers]))


def _field_reader(name: str, value: _Converter | None, is_optional: bool) -> Convert:
    get = attrgetter(name)
    read: Convert = (lambda message: value.read(get(message))) if value else get
    if is_optional:
        return lambda message: read(message) if message.HasField(name) else None
    return read


def _value(hint: Any, field: Any) -> _Converter | None:
    """None for what needs no converting."""
    if get_origin(hint) is dict:
        return _Converter(dict, dict)
    if get_origin(hint) is tuple and field.type == field.TYPE_BYTES and not field.is_repeated:
        return _encoded(hint, msgpack.encode, msgpack.decode)
    if get_origin(hint) is tuple:
        if not (item := _value(get_args(hint)[0], field)):
            return _Converter(tuple, tuple)
        write, read = item
        return _Converter(lambda many: list(map(write, many)), lambda many: tuple(map(read, many)))
    if field.enum_type:
        return _enum(hint, field.enum_type)
    if get_args(hint):
        return _union(hint, field.message_type.oneofs[0])
    if field.message_type:
        return _struct(hint, field.message_type)
    if issubclass(hint, Struct):
        return _encoded(hint, lambda struct: json.encode(struct).decode(), json.decode, "{}")
    return None


def _encoded(
    hint: Any, encode: Convert, decode: Callable[..., Any], empty: Any = b"\x90"
) -> _Converter:
    def read(data: str | bytes) -> Any:
        try:
            return decode(data or empty, type=hint)
        except DecodeError as error:
            raise UsageError(f"The message is malformed: in {hint.__name__}, {error}.") from None

    return _Converter(encode, read)


def _enum(kind: type[Enum], descriptor: Any) -> _Converter:
    prefix = descriptor.values[0].name.removesuffix("UNSPECIFIED")
    numbers = {member: descriptor.values_by_name[prefix + member.name].number for member in kind}
    members = {number: member for member, number in numbers.items()}

    def read(number: int) -> Enum:
        if number not in members:
            raise UsageError(f"The message is malformed: {number} is not a {descriptor.name}.")
        return members[number]

    return _Converter(numbers.__getitem__, read)


@cache
def _union(hint: Any, oneof: Any) -> _Converter:
    fields = {field.message_type.name: field for field in oneof.fields}
    names = {kind: fields[kind.__name__].name for kind in get_args(hint) or [hint]}
    arms = {name: _struct(kind, fields[kind.__name__].message_type) for kind, name in names.items()}
    oneof_name = oneof.name

    def write(struct: Struct) -> dict[str, Any]:
        name = names[type(struct)]
        return {name: arms[name].write(struct)}

    def read(message: Message) -> Any:
        name = message.WhichOneof(oneof_name)
        if name not in arms:
            raise UsageError(f"The message is malformed: {oneof.full_name} is not set.")
        return arms[name].read(getattr(message, name))

    return _Converter(write, read)
