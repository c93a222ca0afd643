"""Builds the Maven projects in this folder on demand. Maven fetches their jars."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.support.services import missing


@cache
def classpath(project_name):
    for program in ("java", "mvn"):
        if not shutil.which(program):
            missing(program, "install a JDK (17 or later) and Maven")
    project = Path(__file__).parent / project_name
    target = project / "target"
    target.mkdir(exist_ok=True)
    sources = [project / "pom.xml", *sorted(project.glob("src/**/*.java"))]
    digest = hashlib.sha256(b"\0".join(map(Path.read_bytes, sources))).hexdigest()
    stamp, listing = target / "sources.sha256", target / "classpath.txt"
    with open(target / "build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Maven's own cache can be emptied while target/ stays.
        if not (stamp.exists() and stamp.read_text() == digest and all(map(os.path.exists, _jars(listing)))):
            stamp.unlink(missing_ok=True)
            goals = ["compile", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
            command = ["mvn", "--batch-mode", "--quiet", "--file", project / "pom.xml", *goals]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, f"Maven failed:\n{done.stdout}\n{done.stderr}"
            stamp.write_text(digest)
        return os.pathsep.join([str(target / "classes"), *_jars(listing)])


def artifacts(project_name):
    """Return the files that a project depends on, in the order of its POM."""
    _classes, *files = classpath(project_name).split(os.pathsep)
    return list(map(Path, files))


def _jars(listing):
    return listing.read_text().strip().split(os.pathsep)
