"""Runs mypy on the source. It cannot follow setuptools' mapping, so it gets links laid out as installed."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "tql")
        package.mkdir()
        for member in [*(ROOT / "tql").iterdir(), ROOT / "engine", ROOT / "loader", ROOT / "storage"]:
            (package / member.name).symlink_to(member)
        options = [f"--config-file={ROOT / 'pyproject.toml'}", f"--cache-dir={ROOT / '.mypy_cache'}"]
        sys.exit(subprocess.run([sys.executable, "-m", "mypy", *options, "-p", "tql"], cwd=scratch).returncode)
