"""The run folder: its files, its format version and the check that it is whole."""

import hashlib
import json
import re
import secrets
import shutil
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from kgzoo.errors import KgzooError
from kgzoo.files import write_text

FORMAT = 3
CONFIG, METRICS, REPORT, CHECKPOINT = "config.yaml", "metrics.json", "report.html", "last.ckpt"
MANIFEST, STARTED, MODEL = "run.json", "started.json", "model"
WEIGHTS, ATTENTION, DETAILS = "weights.safetensors", "attention.safetensors", "details.json"
OUTCOMES, SEARCH = "outcomes.safetensors", "search.json"
_DATA, _USERS = "data.safetensors", "users.arrow"
_OWN_FILES = (CONFIG, METRICS, REPORT, CHECKPOINT, MANIFEST, STARTED)
_WANDB_FILES = ("run-*", "offline-run-*", "latest-run", "debug*.log")
_SCRATCH = re.compile(r"\.(.+)\.\d+\.part")
# What each file must hold. Any other key may be added.
_TYPES: dict[str, dict[str, Any]] = {
    MANIFEST: {"format": int},
    METRICS: {"fit_seconds": int | float},
    STARTED: {
        "model": dict,
        "seed_everything": int,
        "refit": bool | None,
        "trainer.max_epochs": int | None,
        "data": str,
    },
}
_MANIFEST_TYPES = {"task": str, "model": str, "settings": dict, "refit": bool, "files": dict}


class RunFolder:
    """`run.json` is written last. It marks the run as finished, and holds a checksum of each file in `model/`."""

    def __init__(self, path: str | PathLike) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / MODEL

    @classmethod
    def new_under(cls, parent: Path, name: str) -> RunFolder:
        # The random end keeps apart the fits that a sweep starts in the same second.
        return cls(parent / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    @property
    def is_finished(self) -> bool:
        return (self.path / MANIFEST).exists()

    def or_best_trial(self) -> RunFolder:
        """The folder of a search stands for its best run."""
        if self.is_finished or not (self.path / SEARCH).is_file():
            return self
        if not isinstance(best := self.read_json(SEARCH).get("best"), str):
            raise KgzooError(f"The search in {self.path} has not finished. Run `kgzoo tune --resume {self.path}`.")
        return RunFolder(self.path / Path(best).name)

    @property
    def outer(self) -> Path:
        """The folder of its search, or else its own."""
        return self.path.parent if (self.path.parent / SEARCH).is_file() else self.path

    @property
    def name(self) -> str:
        return self.path.relative_to(self.outer.parent).as_posix()

    def require_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            unfinished = (self.path / CONFIG).exists() and not self.is_finished
            resume = f", or continue it with --resume {self.path}" if unfinished else ""
            raise KgzooError(f"{self.path} already exists, and is never overwritten. Choose another --out{resume}.")

    def claim(self, fixed: dict[str, Any]) -> None:
        """Make the folder, and note what resuming must not change. Of two racing fits only one can make `model/`."""
        self.require_unused()
        self.model.mkdir(parents=True)
        self.write_json(STARTED, fixed)

    def release(self) -> None:
        """Take away what a fit has written before it has a checkpoint. Whatever else has come meanwhile stays."""
        logs = [path for pattern in _WANDB_FILES for path in self.path.glob(f"wandb/{pattern}")]
        for path in (self.path / STARTED, self.path / CONFIG, *logs):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        for folder in (self.model, self.path / "wandb"):
            with suppress(OSError):
                folder.rmdir()

    def require_started_with(self, fixed: dict[str, Any]) -> None:
        started, again = self.read_json(STARTED), f"start a new run with --config {self.path / CONFIG}"
        # A model may have gained settings since an earlier kgzoo started the run.
        if "init_args" in (model := started["model"]):
            self._require_types(STARTED, model, {"init_args": dict})
            model["init_args"] = fixed["model"].get("init_args", {}) | model["init_args"]
        for name in (name for name, value in fixed.items() if started.get(name) != value):
            if name == "data":
                raise KgzooError(f"The data has changed since {self.path} was started. Restore it, or {again}.")
            raise KgzooError(f"--resume cannot change --{name}, by a flag or in {CONFIG}. Undo that, or {again}.")

    def tidy(self) -> None:
        """Clear away what a killed fit was writing. Some stores also drop empty folders."""
        self.model.mkdir(exist_ok=True)
        for path in (*self.path.iterdir(), *self.model.iterdir()):
            scratch = _SCRATCH.fullmatch(path.name)
            if scratch and (path.parent == self.model or scratch[1] in _OWN_FILES):
                path.unlink()

    def existing(self, name: str) -> Path:
        if not self.path.is_dir():
            raise KgzooError(f"There is no run folder {self.path}. Give the folder that `kgzoo fit` wrote.")
        if not (self.path / name).is_file():
            if name == MANIFEST and (self.path / CONFIG).is_file():
                raise KgzooError(f"{self.path} has not finished training. Run `kgzoo fit --resume {self.path}`.")
            raise KgzooError(f"{self.path} is not a whole run folder: it has no {name}.")
        return self.path / name

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.existing(name)
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise self.damaged(name) from error
        if not isinstance(content, dict):
            raise self.damaged(name)
        figures = [key for key in content if key.startswith(("val/", "test/"))] if name == METRICS else []
        self._require_types(name, content, _TYPES.get(name, {}) | dict.fromkeys(figures, int | float))
        return content

    def _require_types(self, name: str, content: dict[str, Any], types: dict[str, Any]) -> None:
        for key, kind in types.items():
            if key not in content:
                raise self.damaged(name, f"it has no {key!r}")
            if not isinstance(content[key], kind) or (isinstance(content[key], bool) and issubclass(int, kind)):
                raise self.damaged(name, f"{key!r} cannot be {content[key]!r:.60}")

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_text(self.path / name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def seal(self, about: dict[str, Any]) -> None:
        files = filter(Path.is_file, sorted(self.model.glob("[!.]*")))
        checksums = {path.name: _checksum(path) for path in files}
        bundled = {"class": f"kgzoo.models.{about['model']}"}
        self.write_json(MANIFEST, {"format": FORMAT, **bundled, **about, "files": checksums})

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = self.read_json(MANIFEST)
        if (version := manifest["format"]) > FORMAT:
            raise KgzooError(f"{self.path} has format {version}, and this kgzoo reads up to {FORMAT}. Upgrade kgzoo.")
        if version < 1:
            raise self.damaged(MANIFEST, f"there is no format {version}")
        self._require_types(MANIFEST, manifest, _MANIFEST_TYPES | ({"class": str} if version > 1 else {}))
        files = manifest["files"]
        self._require_types(MANIFEST, files, dict.fromkeys([_DATA, WEIGHTS, *files], str))
        if manifest["task"] != ("recommendation" if _USERS in files else "link"):
            raise self.damaged(MANIFEST, f"its files are not those of the task {manifest['task']!r}")
        return manifest

    def read(self, name: str) -> bytes:
        """A file in `model/`, once its checksum has been checked."""
        self._require_types(MANIFEST, self.manifest["files"], {name: str})
        content = self.existing(f"{MODEL}/{Path(name).name}").read_bytes()
        if hashlib.sha256(content).hexdigest() != self.manifest["files"][name]:
            raise self.damaged(f"{MODEL}/{name}")
        return content

    def has(self, name: str) -> bool:
        return name in self.manifest["files"]

    def damaged(self, name: str, reason: str | None = None) -> KgzooError:
        fault = f"{self.path / name} is damaged{f': {reason}' if reason else ''}"
        return KgzooError(f"{fault}. Restore the run folder from a copy, or fit it again.")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
