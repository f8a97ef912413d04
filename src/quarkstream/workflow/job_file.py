"""Reads job files and run files."""

import tomllib
from pathlib import Path
from typing import TypeVar

from quarkstream.errors import InputError, naming
from quarkstream.workflow.job import VERSION, Job
from quarkstream.workflow.schema import parse_document

T = TypeVar("T")
MAX_BYTES = 1 << 24


def read_job(path: Path) -> Job:
    return read_document(path, Job, VERSION, "job file")


def read_document(path: Path, kind: type[T], version: int, name: str) -> T:
    """A TOML file as the dataclass `kind`. Errors call it a `name`."""
    with naming(path):
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"the file is too large to be a {name}")
        try:
            document = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"a {name} is TOML text in UTF-8: save it with that encoding") from None
        except (ValueError, RecursionError) as error:
            hint = ". Write the folders of a path with /" * (b"\\" in content)
            raise InputError(f"the file is not valid TOML: {error}{hint}") from None
        if document.get("version", version) != version:
            raise InputError(f"version is {document['version']!r:.20}, but this quarkstream reads version {version}")
        parsed: T = parse_document(kind, document)
        return parsed
