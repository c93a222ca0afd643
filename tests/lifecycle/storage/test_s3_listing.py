import importlib
from datetime import UTC, datetime

import pytest

from lifecycle.storage.interface import StorageError
from lifecycle.storage.s3.connection import parse_timestamp
from tests.lifecycle.storage.backends import scanned

ISO = "2026-01-02T03:04:05.678Z"
MODIFIED = datetime(2026, 1, 2, 3, 4, 5, 678_000, UTC)
WHOLE = f"<Contents><Key>lake/a</Key><Size>1</Size><LastModified>{ISO}</LastModified></Contents>"


def listing(contents):
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>"


UNUSUAL = [
    (503, listing(WHOLE)),
    (200, listing(WHOLE)[:-5]),
    (200, listing(WHOLE + WHOLE.replace("<Key>lake/a</Key>", ""))),
    (200, listing(WHOLE + WHOLE.replace(">1<", ">one<"))),
    (200, listing(WHOLE + WHOLE.replace("2026-01-02T", "soon"))),
]


def test_a_listing_reads_as_it_does_with_botocore_alone(bucket, minio):
    paths = bucket.put("t/a", "t/a b+c%20", "t/<&>", "t/é\U0001f600", "t/line\rend ")
    files = scanned(bucket.storage, bucket.root)

    expected = minio.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    assert [file.path for file in files] == sorted(paths)
    assert [(file.path, file.size, file.modified) for file in files] == [
        (f"s3://{bucket.name}/{item['Key']}", item["Size"], item["LastModified"].timestamp())
        for item in expected
    ]


@pytest.mark.parametrize(
    "written",
    [ISO, "2026-01-02T03:04:05.678", "2026-01-02T04:04:05.678+01:00", "2 Jan 2026 03:04:05.678 GMT"],
)
def test_a_time_is_read_however_it_is_written_and_as_utc_by_default(s3_answers, bucket, written):
    s3_answers["ListObjectsV2"] = 200, listing(WHOLE.replace(ISO, written))
    assert [file.modified for file in scanned(bucket.storage, bucket.root)] == [MODIFIED.timestamp()]


def test_the_date_of_a_header_is_read_as_utc():
    assert parse_timestamp("Fri, 02 Jan 2026 03:04:05 GMT") == MODIFIED.replace(microsecond=0)


@pytest.mark.parametrize(("status", "body"), UNUSUAL)
def test_an_unusual_answer_fails_before_any_of_its_files_is_reported(s3_answers, bucket, status, body):
    s3_answers["ListObjectsV2"] = status, body
    with pytest.raises(StorageError):
        next(bucket.storage.scan(bucket.root))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
class TestReleasedParser:
    @pytest.fixture
    def parsing(self):
        return importlib.import_module("workers.storage.s3.parsing")

    def test_it_reads_the_objects_of_a_listing(self, parsing):
        parsed = {}
        parsing.parse_contents({"status_code": 200, "body": listing(WHOLE).encode()}, parsed)
        assert parsed == {"Contents": [{"Key": "lake/a", "Size": 1, "LastModified": MODIFIED}]}
        assert parsing.timestamp(ISO) == MODIFIED

    @pytest.mark.parametrize(("status", "body"), UNUSUAL)
    def test_it_leaves_an_unusual_answer_whole_to_botocore(self, parsing, status, body):
        response, parsed = {"status_code": status, "body": body.encode()}, {}
        parsing.parse_contents(response, parsed)
        assert (response["body"], parsed) == (body.encode(), {})
