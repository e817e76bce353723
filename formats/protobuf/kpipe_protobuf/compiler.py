"""Compiles .proto text, for registries that do not serve descriptors."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

from kpipe import ConfigError, Unavailable

TIMEOUT_SECONDS = 60

# Confluent's registry writes a map's entry type out, with an option that protoc refuses. Another
# option stands in for it while compiling.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\b")
_STAND_IN = "option no_standard_descriptor_accessor"


def compile_text(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Blocks. Imports go in as descriptors, so no name from a registry becomes a file's name."""
    if find_spec("grpc_tools") is None:
        raise ConfigError(
            "The registry serves this Protobuf schema as text, which needs a compiler: "
            "run pip install grpcio-tools, or give the message class as schema=."
        )
    # In this process, protoc would write its errors straight to the terminal.
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=in"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
            Path(folder, "kpipe.proto").write_bytes(_MAP_ENTRY.sub(_STAND_IN, text).encode())
            result = subprocess.run(
                [*command, "--descriptor_set_out=out", "kpipe.proto"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
            if result.returncode < 0:
                result.check_returncode()  # ended by a signal, which is not the schema's fault
            if result.returncode:
                raise ValueError(f"it does not compile: {result.stderr!r:.500}")
            file = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(f"The Protobuf compiler could not run: {error}") from error
    _restore_map_entries(file.message_type)
    return file


def _restore_map_entries(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.ClearField("no_standard_descriptor_accessor")
            message.options.map_entry = True
        _restore_map_entries(message.nested_type)
