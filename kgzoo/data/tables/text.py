"""A file's content as UTF-8, unpacked and within the size limit."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from kgzoo.data.options import DataOptions, flag
from kgzoo.errors import KgzooError

BLOCK = 1 << 24


def _open_only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise KgzooError(f"{path} holds {len(members)} files, not one table. Unpack it and give the folder.")
        return archive.open(members[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_only_member,
}


def unpacked_name(path: Path) -> Path:
    """The file's name in lower case, without a suffix for compression."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in UNPACKERS else name


def check_size(path: Path, size: int, options: DataOptions) -> None:
    if size > options.max_file_gb * 1e9:
        raise KgzooError(
            f"{path} holds more than {options.max_file_gb:g} GB. Use part of it, or raise {flag('max_file_gb')} "
            "if this machine has several times that much memory."
        )


def read_bytes(path: Path, options: DataOptions) -> bytes:
    try:
        check_size(path, path.stat().st_size, options)
        if (unpack := UNPACKERS.get(path.suffix.lower())) is None:
            return path.read_bytes()
        content = io.BytesIO()
        with unpack(path) as stream:
            while content.write(stream.read(BLOCK)):
                check_size(path, content.tell(), options)
        return content.getvalue()
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise KgzooError(f"Cannot read {path}: {reason}. Check the path, and that the file is whole.") from error


def read_text(path: Path, options: DataOptions, notes: list[str] | None = None) -> bytes:
    """The text as UTF-8, with no byte-order mark and with every line ending in a line feed."""
    text = read_bytes(path, options)
    # ASCII is UTF-8 already, which spares a large file two copies.
    if options.encoding or not text.isascii():
        text, encoding = _as_utf8(text, path, options.encoding)
        if notes is not None and encoding != "utf-8":
            doubt = f" If its names look garbled, set {flag('encoding')}." * (encoding == "windows-1252")
            notes.append(f"{path.name}: read as {encoding} text.{doubt}")
    if (position := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, position) + 1
        raise KgzooError(
            f"{path}, line {line}: a NUL character, which text does not have. If the file is UTF-16 with no "
            f"byte-order mark, set {flag('encoding')} utf-16-le. If it is not text, give it its own suffix."
        )
    if not text or text.isspace():
        raise KgzooError(f"{path}, line 1: the file is empty. Fill it or remove it.")
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _as_utf8(content: bytes, path: Path, named: str | None) -> tuple[bytes, str]:
    # It goes by a byte-order mark and then tries a list in order. A statistical guess garbles short UTF-8 files.
    from bs4.dammit import UnicodeDammit

    codec = codecs.lookup(named or "utf-8").name
    if codec.startswith(("utf-16", "utf-32")):
        # Such text has NULs, and with no mark would pass for UTF-8. With none, the flag is about another file.
        named = named if b"\0" in content else None
    encodings = [named] if named and codec.startswith("utf") else ["utf-8", named or "windows-1252"]
    found = UnicodeDammit(content, user_encodings=encodings)
    used = found.original_encoding or ""
    asked = [*map(found.find_codec, encodings), found.detector.sniffed_encoding]
    if found.unicode_markup is None or found.contains_replacement_characters or used not in asked:
        raise KgzooError(
            f"{path} is not {' or '.join(encodings)} text. Save it as UTF-8, or name its encoding with "
            f"{flag('encoding')}, such as shift_jis or cp1251."
        )
    if named is None and used == "windows-1252":
        _require_one_encoding(content, path)
    return found.unicode_markup.encode(), used


def _require_one_encoding(content: bytes, path: Path) -> None:
    """One stray byte must not garble the rest of a UTF-8 file."""
    text = content.decode("utf-8", "replace")
    if len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd"):
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise KgzooError(f"{path}, line {line}: this line is not UTF-8, as most of the file is. Retype or remove it.")
