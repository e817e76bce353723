"""One file to which all of a group's processes append, so that its order is the order in time."""

import os
import struct

WROTE, ASSIGNED, THAWED = range(3)

# What happened, to which process, under which of its assignments, and the record's or partition's
# number. The size divides a page, so a kill cannot leave part of an entry.
_ENTRY = struct.Struct("<IIII")


def append(path, entries):
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(file, b"".join(_ENTRY.pack(*entry) for entry in entries))
    finally:
        os.close(file)


def read(path):
    return _ENTRY.iter_unpack(path.read_bytes())
