"""Example and SequenceExample for the protobuf runtime, built without TensorFlow, and the wire format by hand."""

import struct

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_F = descriptor_pb2.FieldDescriptorProto


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def message(name, *fields, repeated=False, parent=None):
        added = (file.message_type if parent is None else parent.nested_type).add(name=name)
        for number, (key, kind) in enumerate(fields, 1):
            typed = {"type": _F.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            added.field.add(
                name=key, number=number, label=_F.LABEL_REPEATED if repeated else _F.LABEL_OPTIONAL, **typed
            )
        return added

    def mapping(name, key, value):
        outer = message(name, (key, f"{name}.{key.title().replace('_', '')}Entry"), repeated=True)
        entry = message(
            outer.field[0].type_name.split(".")[-1], ("key", _F.TYPE_STRING), ("value", value), parent=outer
        )
        entry.options.map_entry = True

    for name, kind in [("BytesList", _F.TYPE_BYTES), ("FloatList", _F.TYPE_FLOAT), ("Int64List", _F.TYPE_INT64)]:
        message(name, ("value", kind), repeated=True)
    feature = message("Feature", ("bytes_list", "BytesList"), ("float_list", "FloatList"), ("int64_list", "Int64List"))
    feature.oneof_decl.add(name="kind")
    for member in feature.field:
        member.oneof_index = 0
    message("FeatureList", ("feature", "Feature"), repeated=True)
    mapping("Features", "feature", "Feature")
    mapping("FeatureLists", "feature_list", "FeatureList")
    message("Example", ("features", "Features"))
    message("SequenceExample", ("context", "Features"), ("feature_lists", "FeatureLists"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in ("Example", "SequenceExample")]


Example, SequenceExample = _classes()


def contents(feature):
    """A Feature message's kind and values."""
    kind = feature.WhichOneof("kind")
    return kind, list(getattr(feature, kind).value) if kind else []


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    """A length-delimited field."""
    content = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(content)) + content


def packed(*numbers):
    return field(1, *(struct.pack("<f", n) if isinstance(n, float) else varint(n) for n in numbers))


def unpacked(*numbers):
    return b"".join(b"\x0d" + struct.pack("<f", n) if isinstance(n, float) else b"\x08" + varint(n) for n in numbers)


def entry(key, *value):
    return field(1, field(1, key), field(2, *value))
