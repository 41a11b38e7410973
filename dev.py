"""Run one of the project's tox environments, setting up whatever it needs under `.tox`.

python3 dev.py demo | tests | lint | newest | frameworks | windows | fuzz [ARGUMENTS FOR THE TOOL]

Any Python 3 with pip can start this script. uv finds or downloads the one in `.python-version`.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
UV_DIRECTORY = ROOT / ".tox" / "uv"
BOOTSTRAP = ROOT / ".tox" / f"bootstrap-{PYTHON_VERSION}"
SCRIPTS = BOOTSTRAP / ("Scripts" if os.name == "nt" else "bin")


def install_tox() -> None:
    """Install uv with this Python's pip, and tox in an environment of `PYTHON_VERSION`."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for command in (
        [sys.executable, "-m", "pip", "install", "-qU", "--target", str(UV_DIRECTORY), "uv"],
        [*uv, "venv", "--clear", "--python", PYTHON_VERSION, str(BOOTSTRAP)],
        [*uv, "pip", "install", "--python", str(BOOTSTRAP), "tox", "tox-uv"],
    ):
        if status := subprocess.call(command, env={**os.environ, "PYTHONPATH": str(UV_DIRECTORY)}):
            sys.exit(status)


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    if not any(SCRIPTS.glob("tox*")):
        install_tox()
    environment, *arguments = sys.argv[1:]
    return subprocess.call([SCRIPTS / "tox", "-q", "-e", environment, "--", *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
