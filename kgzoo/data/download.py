"""Fetching a catalogue entry's files from their publisher."""

import hashlib
from pathlib import Path
from typing import Any

from kgzoo.data.catalogue import Entry
from kgzoo.errors import KgzooError
from kgzoo.text import say

TIMEOUT_SECONDS = 30
# pooch waits 1, 2 and 3 seconds before them.
RETRIES = 3
_ASK_AGAIN_LATER = (408, 429)


def fetch(entry: Entry) -> Path:
    """The entry's folder, with every file in it. A file appears only once it is whole and its checksum is right."""
    if entry.missing:
        say(f"Downloading {entry.name} ({entry.credit})")
    for name in entry.missing:
        _download(entry, name)
    return entry.folder


def altered_files(entry: Entry) -> list[str]:
    """The files on disk that are not the publisher's, such as one that was copied in by hand and cut short."""

    def differs(path: Path, checksum: str) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() != checksum

    return [name for name, checksum in entry.files.items() if checksum and differs(entry.folder / name, checksum)]


def _download(entry: Entry, name: str) -> None:
    # Imported here, as it is slow to load and most runs have their files.
    import pooch

    # Asked for unpacked, so that the progress bar's total is the file's size.
    downloader = pooch.HTTPDownloader(
        progressbar=True, timeout=TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}, hooks={"response": _refused}
    )
    publisher = pooch.Pooch(entry.folder, f"{entry.url}/", dict(entry.files), retry_if_failed=RETRIES)
    try:
        publisher.fetch(name, downloader=downloader)
    except (OSError, ValueError) as error:
        reason = "its checksum is not the published one" if type(error) is ValueError else _reason(error)
        wanted = "".join(f"\n  {entry.url}/{each}" for each in entry.missing)
        raise KgzooError(
            f"Could not download {name} of {entry.name}: {reason}. Try again, or put these files in {entry.folder} "
            f"yourself (KGZOO_DATA moves that folder):{wanted}"
        ) from error


def _refused(response: Any, **_options: Any) -> None:
    """A refusal would only be repeated, so it gets an error that pooch does not retry."""
    if 400 <= response.status_code < 500 and response.status_code not in _ASK_AGAIN_LATER:
        raise OSError(None, f"the server answered {response.status_code}")


def _reason(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})"
