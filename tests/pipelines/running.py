"""Running a pipeline as its user would."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import REPOSITORY


def run_pipeline(name, *arguments, programs=Path(sys.executable).parent):
    """`programs` is the folder in which a shell script finds bigmm."""
    command = ["sh" if name.endswith(".sh") else sys.executable, REPOSITORY / "pipelines" / name, *arguments]
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)


def shown_by(name, *arguments, **options):
    done = run_pipeline(name, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
