"""Turns a registry's schema into descriptors, and descriptors into a registry's schema."""

import base64
import re
import runpy
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from importlib.resources import files as package_files
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from kpipe.schemas import Reference, Schema
from kpipe_protobuf.compiler import compile_text
from kpipe_protobuf.outline import as_descriptor, outline_of

# Schemas import these with no reference, as every registry has them.
_BUILT_IN = re.compile(
    r"(google/(protobuf|type)/\w+|confluent/(meta|type/decimal|type/variant))\.proto"
)

Files = dict[str, FileDescriptorProto]
"""By import path, each after those that it imports."""


@lru_cache(maxsize=256)
def files_of(schema: Schema) -> Files:
    """May run the compiler."""
    files: Files = {}

    def add(name: str, source: Schema) -> None:
        for reference in source.references:
            if reference.name not in files:
                add(reference.name, reference.schema)
        for imported in outline_of(source.text).imports:
            add_built_in(imported, files)
        file = as_descriptor(source.text) or compile_text(source.text, files.values())
        file.name = name  # a registry's descriptors are all called "default"
        files[name] = file

    add("kpipe/registry-schema.proto", schema)
    return files


def add_built_in(name: str, files: Files) -> None:
    """Makes sure that `files` has the import `name`."""
    if name in files:
        return
    file = proto_of(_built_in(name))
    for imported in file.dependency:
        add_built_in(imported, files)
    files[name] = file


def schema_of(file: FileDescriptor) -> Schema:
    references = tuple(
        Reference(imported.name, schema_of(imported))
        for imported in file.dependencies
        if not _BUILT_IN.fullmatch(imported.name)
    )
    return Schema("PROTOBUF", base64.b64encode(file.serialized_pb).decode(), references)


def proto_of(file: FileDescriptor) -> FileDescriptorProto:
    return FileDescriptorProto.FromString(file.serialized_pb)


def _built_in(name: str) -> Any:
    if _BUILT_IN.fullmatch(name):
        with suppress(KeyError):
            return descriptor_pool.Default().FindFileByName(name)
        module = name.removesuffix(".proto") + "_pb2"
        with suppress(ImportError, FileNotFoundError):
            if name.startswith("google/"):
                return import_module(module.replace("/", ".")).DESCRIPTOR
            # By path: importing its package needs all of Confluent's registry client.
            path = package_files("confluent_kafka") / "schema_registry" / f"{module}.py"
            return runpy.run_path(str(path))["DESCRIPTOR"]
    raise ValueError(f"it imports {name!r}, which is not included")
