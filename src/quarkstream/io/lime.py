"""The LIME container: a sequence of typed records."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from quarkstream.errors import InputError

MAGIC = bytes.fromhex("456789ab")
BEGIN, END = 0x8000, 0x4000  # flags of a message. Files often have them wrong, so reading ignores them.
MAX_RECORDS = 10_000
_HEAD = struct.Struct(">4sHHQ128s")


class Record(NamedTuple):
    type: str
    offset: int
    size: int


def records(file: BinaryIO, size: int) -> Iterator[Record]:
    position = 0
    for _ in range(MAX_RECORDS):
        if position >= size:
            return
        file.seek(position)
        head = file.read(_HEAD.size)
        if len(head) < _HEAD.size and head.isspace():  # a newline after the last record
            return
        if not head.startswith(MAGIC[: len(head)]):
            raise InputError(f"the file is corrupt: no LIME record starts at byte {position}")
        if len(head) < _HEAD.size:
            raise InputError(f"the file is truncated: it ends in the header of a LIME record, at byte {size}")
        *_, length, name = _HEAD.unpack(head)
        record = Record(name.partition(b"\0")[0].decode("latin-1"), position + _HEAD.size, length)
        if record.offset + length > size:
            raise InputError(
                f"the file is truncated: its record {record.type!r} has {size - record.offset} of {length} bytes"
            )
        yield record
        position = record.offset + length + -length % 8
    raise InputError(f"the file has more than {MAX_RECORDS} LIME records, which no gauge field needs")


def record_head(name: str, size: int, flags: int = 0) -> bytes:
    return _HEAD.pack(MAGIC, 1, flags, size, name.encode())


def text_record(name: str, text: str, flags: int = 0) -> bytes:
    payload = text.encode()
    return record_head(name, len(payload), flags) + payload + bytes(-len(payload) % 8)
