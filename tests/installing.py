"""Installs the project outside its checkout."""

import shutil
import subprocess
import sys

from helpers import ROOT
from uv import find_uv_bin

LOCK = ROOT / "requirements.lock"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def install(folder, source):
    copy = folder / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    if source == "wheel":
        uv("build", "--out-dir", folder, copy)
        (wheel,) = folder.glob("*.whl")
        requirement = [f"{wheel}[cluster]"]
    else:
        script = "git init -q && git add . && git -c user.name=x -c user.email=x@example.com commit -qm x"
        subprocess.run(script, shell=True, cwd=copy, check=True)
        requirement = [f"git+{copy.as_uri()}"]
    uv("venv", "--python", sys.executable, folder / "env")
    uv("pip", "install", "--python", folder / "env", "--constraints", LOCK, *requirement)
    shutil.rmtree(copy)
    return folder / "env/bin/python"
