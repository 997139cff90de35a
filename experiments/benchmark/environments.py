"""An environment for each peer. It reads torch and whatever else it lacks from the current one."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from .rows import PYKEEN, RECBOLE

_PIP_ARGUMENTS = {
    # Without its declared dependencies, which include Ray and a NumPy from before Python 3.14.
    RECBOLE: "--no-deps recbole==1.2.1 colorlog==4.7.2 "
    "absl-py colorama pytz tabulate tensorboard texttable thop tzdata",
    PYKEEN: "pykeen==1.11.1",
}


def python_of(side: str, cache: Path) -> Path:
    """The interpreter that runs a side. A peer is installed on first use."""
    if side not in _PIP_ARGUMENTS:
        return Path(sys.executable)
    folder, arguments = cache / side.lower(), _PIP_ARGUMENTS[side]
    python, stamp, outer = folder / "bin" / "python", folder / "installed", sysconfig.get_path("purelib")
    if not stamp.exists() or stamp.read_text() != f"{outer} {arguments}":
        print(f"Installing {side} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        Path(sysconfig.get_path("purelib", vars={"base": folder}), "outer.pth").write_text(outer)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments.split()], check=True)
        stamp.write_text(f"{outer} {arguments}")
    return python
