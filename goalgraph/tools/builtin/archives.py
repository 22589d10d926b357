"""The limit on what a zip file, such as a workbook, may unpack to."""

from __future__ import annotations

import zipfile
import zlib
from typing import BinaryIO

from goalgraph.tools.define.tool import ToolError

_CHUNK_BYTES = 2**20


def megabytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def check_unpacked_size(file: BinaryIO, name: str, limit: int) -> None:
    """Raise ToolError if the zip file unpacks to more than `limit` bytes, or is damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if size > limit:
                raise ToolError(f"{name} unpacks to {megabytes(size)}, and the limit is {megabytes(limit)}")
            # The sizes may be false. zipfile stops at the declared size, and then finds the checksum wrong.
            for member in members:
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile("it is packed in an unusual way")
                with archive.open(member) as content:
                    while content.read(_CHUNK_BYTES):
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise ToolError(f"{name} is damaged: {error}") from None
    finally:
        file.seek(0)
