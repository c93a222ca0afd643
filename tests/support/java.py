"""Java Iceberg as a peer: builds the programs in tests/java on demand, and runs them."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.support.services import missing

PROJECT = Path(__file__).parents[1] / "java"
TARGET = PROJECT / "target"
_JAVA_25 = Path(__file__).resolve().parents[2] / ".tools" / "java25" / "bin" / "java"
# Short runs start sooner without the optimising compiler. A benchmark must not use these.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def java25():
    """Return the path of a Java 25 `java`, which Nessie and Trino need."""
    if not _JAVA_25.exists():
        missing("Java 25", "micromamba create --prefix .tools/java25 --channel conda-forge 'openjdk=25'")
    return str(_JAVA_25)


def java_command(main_class, *args, jvm_options=()):
    """The command that runs a class of the project, such as `icebin.DropTableData`."""
    return ["java", *jvm_options, "-cp", _classpath(), main_class, *map(str, args)]


def s3_arguments(s3):
    """What the programs take after a location on S3. `s3` is the `minio` fixture, or None for local files."""
    return [s3.endpoint, s3.region, s3.access_key, s3.secret_key] if s3 else []


def run_java(main_class, *args):
    """What the program printed."""
    return _run(java_command(main_class, *args, jvm_options=QUICK_START))


def write_java_tables(location, s3=None):
    """Write each table of WriteTables.java under `location`: {name: {location, metadata_location}}."""
    return json.loads(run_java("icebin.WriteTables", location, *s3_arguments(s3)))


@cache
def _classpath():
    for program in ("java", "mvn"):
        if not shutil.which(program):
            missing(program, "install a JDK (17 or later) and Maven")
    TARGET.mkdir(exist_ok=True)
    stamp, libraries = TARGET / "sources.sha256", TARGET / "classpath.txt"
    sources = [PROJECT / "pom.xml", *sorted(PROJECT.glob("src/**/*.java"))]
    digest = hashlib.sha256(b"\0".join(source.read_bytes() for source in sources)).hexdigest()
    # Parallel test processes share one build.
    with open(TARGET / "build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == digest and _all_exist(libraries)):
            stamp.unlink(missing_ok=True)
            goals = ["compile", "dependency:build-classpath", f"-Dmdep.outputFile={libraries}"]
            _run(["mvn", "--batch-mode", "--quiet", "--file", str(PROJECT / "pom.xml"), *goals])
            stamp.write_text(digest)
        return os.pathsep.join([str(TARGET / "classes"), libraries.read_text().strip()])


def _all_exist(libraries):
    """Maven's own cache can be emptied while target/ stays."""
    return libraries.exists() and all(map(os.path.exists, libraries.read_text().strip().split(os.pathsep)))


def _run(command):
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout
