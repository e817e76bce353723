"""Schemas that several tests share, and the engine's way of calling a framed format."""

import subprocess
import sys

import kpipe


def settled(call, *args):
    """Make the call again whenever it is not ready."""
    while True:
        try:
            return call(*args)
        except kpipe.NotReady as waiting:
            future = waiting.future
        future.result(30)


def read(framed, data, headers=()):
    return settled(framed.decode_record, data, "orders", headers)


def type_name(framed, data, headers=()):
    return settled(framed.type_name, data, "orders", headers)


def write(framed, value, topic="orders"):
    return settled(framed.encode_record, value, topic, ())[0]


def prefix(schema_id):
    return b"\0" + schema_id.to_bytes(4)


def record(name="shop.Order", /, **fields):
    """An Avro record. A field is its type, or `(type, default)`."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": field, "type": kind[0], "default": kind[1]}
            if isinstance(kind, tuple)
            else {"name": field, "type": kind}
            for field, kind in fields.items()
        ],
    }


def logical(kind, name, /, **attributes):
    return {"type": kind, "logicalType": name, **attributes}


TIMESTAMP = logical("long", "timestamp-millis")
MONEY = logical("bytes", "decimal", precision=6, scale=2)

PROTO_FILES = {
    "shop/money.proto": 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }',
    "shop/order.proto": """
        syntax = "proto3";
        package shop;  // message Commented { }
        import "shop/money.proto";
        import public "google/protobuf/timestamp.proto";
        import "google/protobuf/any.proto";
        option java_package = "message.InText";
        message Order {
          int64 order_id = 1;
          string message = 2 [json_name = "message X {"];
          map<string, int32> counts = 3;
          /* message Commented { */
          message Line { string sku = 1; }
          repeated Line lines = 4;
          Money total = 5;
          google.protobuf.Timestamp at = 6;
          oneof extra { bytes blob = 7; google.protobuf.Any any = 8; }
          double weight = 9;
        }
        enum Reason { UNKNOWN = 0; }
        message Refund { int64 order_id = 1; }
    """,
    "old.proto": """
        syntax = "proto2";
        message Legacy { required int32 id = 1; optional string name = 2; optional Legacy next = 3;
                         map<string, string> tags = 4; extensions 10;
                         repeated group Part = 5 { repeated string words = 6; } }
        extend Legacy { optional string remark = 10; }
    """,
}


def protoc(folder, files):
    """Compile `files`, and return the path of their descriptor set."""
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_out=set"]
    subprocess.run([*command, *files], cwd=folder, check=True)
    return folder / "set"
