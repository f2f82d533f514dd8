"""Protobuf's wire format, for the jobs at which the stock classes are too slow or too strict."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

_Field = descriptor_pb2.FieldDescriptorProto
_SMALL = [bytes([number]) for number in range(128)]
_FIXED_WIDTHS = {1: 8, 5: 4}
# Left as bytes, so that no depth of nesting can fail a request.
_OPAQUE = ("array_value", "kvlist_value")


def varint(number: int) -> bytes:
    return _SMALL[number] if number < 128 else bytes((number & 127 | 128,)) + varint(number >> 7)


def delimited(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


def fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's tag and, if it has a length, its content. The message must be valid."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        number, position = _read_varint(message, position) if tag & 7 in (0, 2) else (0, position)
        length = number if tag & 7 == 2 else _FIXED_WIDTHS.get(tag & 7, 0)
        yield tag, message[position : position + length]
        position += length


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    number = shift = 0
    while (octet := message[position]) > 127:
        number, shift, position = number | (octet & 127) << shift, shift + 7, position + 1
    return number | octet << shift, position + 1


def _request_class(change: Callable[[Any], None] = lambda field: None) -> Any:
    """OTLP's trace request with text as bytes, since one string that is not UTF-8 must not cost its batch."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in [*file.message_type, *(nested for outer in file.message_type for nested in outer.nested_type)]:
            for field in message.field:
                if field.type == _Field.TYPE_STRING or field.name in _OPAQUE:
                    field.type = _Field.TYPE_BYTES
                    field.ClearField("type_name")
                change(field)
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(trace_pb2.TracesData.DESCRIPTOR.full_name))


def _not_repeated(field: Any) -> None:
    field.label = _Field.LABEL_OPTIONAL


Request = _request_class()
# Parsing merges every span into one, so it checks a request's structure without building it.
Outline = _request_class(_not_repeated)
