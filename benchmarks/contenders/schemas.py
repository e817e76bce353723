"""One order, as the registry scenarios write it in Avro and in Protobuf."""

AVRO_ID, PROTOBUF_ID = 1, 2

_LINE = {"sku": "string", "count": "long", "price": "double"}
_ORDER = {"id": "long", "customer": "string", "total": "double", "status": "string"}
_PROTOBUF_TYPES = {"string": "TYPE_STRING", "long": "TYPE_INT64", "double": "TYPE_DOUBLE"}


def avro_schema():
    def record(name, fields):
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    return record("Order", _ORDER | {"lines": {"type": "array", "items": record("Line", _LINE)}})


def protobuf_file():
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    file = FileDescriptorProto(name="order.proto", syntax="proto3")
    for name, fields in ("Order", _ORDER), ("Line", _LINE):
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            message.field.add(name=field, number=number, type=_PROTOBUF_TYPES[kind])
    file.message_type[0].field.add(
        name="lines", number=9, type="TYPE_MESSAGE", type_name=".Line", label="LABEL_REPEATED"
    )
    return file


def protobuf_class():
    from google.protobuf.message_factory import GetMessages

    return GetMessages([protobuf_file()])["Order"]
