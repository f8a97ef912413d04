"""Reads a job file."""

import tomllib
from pathlib import Path

from quarkstream.errors import InputError, naming
from quarkstream.workflow.job import VERSION, Job
from quarkstream.workflow.schema import parse_document

MAX_BYTES = 1 << 24


def read_job(path: Path) -> Job:
    with naming(path):
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError("the file is too large to be a job file")
        try:
            document = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError("a job file is TOML text in UTF-8: save it with that encoding") from None
        except (ValueError, RecursionError) as error:
            hint = ". Write the folders of a path with /" * (b"\\" in content)
            raise InputError(f"the file is not valid TOML: {error}{hint}") from None
        if document.get("version", VERSION) != VERSION:
            raise InputError(f"version is {document['version']!r:.20}, but this quarkstream reads version {VERSION}")
        job: Job = parse_document(Job, document)
        return job
