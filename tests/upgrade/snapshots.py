"""Saves all that an installation has stored to a folder, and loads it from there. It imports no Icebin code.

    state/          the installation's own files, with each SQLite database as NAME.sql
    postgresql.sql  its PostgreSQL database, if it has one
    bucket.tar.xz   the tables' files

The tables are on S3 because receipts name their locations and are hashed, so a location cannot be rewritten.
A bucket's name is the same on every machine, which a directory's is not.
"""

import io
import re
import sqlite3
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg


def save(snapshot, folder, minio, bucket, postgres_url):
    """Write the snapshot of a stopped installation."""
    for file in folder.rglob("*"):
        if file.is_file() and not file.name.endswith(("-wal", "-shm")):
            copy = snapshot / "state" / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if (content := file.read_bytes()).startswith(b"SQLite format 3"):
                copy.with_name(f"{copy.name}.sql").write_text(_dump_sqlite(file))
            else:
                copy.write_bytes(content)
    if postgres_url:
        (snapshot / "postgresql.sql").write_text(_dump_postgres(postgres_url))
    with tarfile.open(snapshot / "bucket.tar.xz", "w:xz") as archive:
        for key, size in object_sizes(minio, bucket).items():
            member = tarfile.TarInfo(key)
            member.size = size
            archive.addfile(member, minio.client.get_object(Bucket=bucket, Key=key)["Body"])


def load(snapshot, folder, minio, bucket, postgres_url):
    """Fill an empty folder, bucket and database from a snapshot."""
    for file in (snapshot / "state").rglob("*"):
        if file.is_file():
            copy = folder / file.relative_to(snapshot / "state")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".sql":
                with closing(sqlite3.connect(copy.with_suffix(""))) as database:
                    database.executescript(file.read_text())
            else:
                copy.write_bytes(file.read_bytes())
    if postgres_url:
        with psycopg.connect(postgres_url) as database:
            database.execute((snapshot / "postgresql.sql").read_text())
    with tarfile.open(snapshot / "bucket.tar.xz") as archive:
        objects = {member.name: io.BytesIO(archive.extractfile(member).read()) for member in archive}
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda key: minio.client.put_object(Bucket=bucket, Key=key, Body=objects[key]), objects)
        )


def object_sizes(minio, bucket, prefix=""):
    pages = minio.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", ())}


def _dump_sqlite(file):
    with closing(sqlite3.connect(file)) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])


def _dump_postgres(url):
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # Session settings and psql's own commands would tie it to one version of PostgreSQL.
    return re.sub(r"^(--.*|SET .*|\\.*|)\n", "", dump, flags=re.MULTILINE)
