"""Message classes made from descriptors."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from kpipe import ConfigError
from kpipe_protobuf.files import Files, add_built_in
from kpipe_protobuf.outline import messages_in


class Catalog(Mapping[str, type[Message]]):
    """The message classes of a descriptor set, by full name.

    Each catalog has a pool of its own, so two versions of one message do not clash.
    """

    def __init__(self, descriptor_set: FileDescriptorSet | bytes | str | PathLike[str]) -> None:
        what = "The descriptor set"
        try:
            if isinstance(descriptor_set, str | PathLike):
                what += f" {descriptor_set}"
                descriptor_set = Path(descriptor_set).read_bytes()
            if isinstance(descriptor_set, bytes):
                descriptor_set = FileDescriptorSet.FromString(descriptor_set)
            given = {file.name: file for file in descriptor_set.file}
            self._pool = pool_of(_in_import_order(given))
        except (OSError, DecodeError, TypeError, ValueError, RecursionError) as error:
            raise ConfigError(
                f"{what} cannot be loaded: {error}. "
                "Make one with protoc --include_imports --descriptor_set_out=FILE."
            ) from None
        self._names = [
            name for f in given.values() for _, name in messages_in(f.message_type, f.package)
        ]

    def __getitem__(self, name: str) -> type[Message]:
        if name not in self._names:
            raise KeyError(f"{name} is not in the catalog, which has {', '.join(self._names)}")
        return class_in(self._pool, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def pool_of(files: Files) -> DescriptorPool:
    pool = DescriptorPool()
    for file in files.values():
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def class_in(pool: DescriptorPool, name: str) -> type[Message]:
    return GetMessageClass(pool.FindMessageTypeByName(name))


def _in_import_order(given: Files) -> Files:
    files: Files = {}

    def add(name: str) -> None:
        if name not in given:
            add_built_in(name, files)
        elif name not in files:
            for imported in given[name].dependency:
                add(imported)
            files[name] = given[name]

    for name in given:
        add(name)
    return files
