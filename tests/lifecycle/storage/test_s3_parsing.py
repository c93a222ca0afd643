import pytest

from lifecycle.storage.s3.parsing import parse_contents

WHOLE = "<Contents><Key>a</Key><Size>1</Size><LastModified>2026-01-02T03:04:05.678Z</LastModified></Contents>"


def listing(contents):
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>".encode()


def test_a_listing_reads_as_it_does_with_botocore_alone(bucket, minio):
    [path, *_] = bucket.put("t/a", "t/a b+c%20", "t/<&>", "t/é\U0001f600", "t/line\rend ")
    answers = []
    bucket.after("ListObjectsV2", answers.append)
    list(bucket.storage.scan(bucket.root))

    expected = minio.client.list_objects_v2(Bucket=path.split("/")[2])["Contents"]
    assert len(expected) == 5
    assert answers[0]["Contents"] == [
        {name: item[name] for name in ("Key", "Size", "LastModified")} for item in expected
    ]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (503, listing(WHOLE)),
        (200, listing(WHOLE)[:-5]),
        (200, listing(WHOLE + WHOLE.replace("<Key>a</Key>", ""))),
        (200, listing(WHOLE + WHOLE.replace(">1<", ">one<"))),
        (200, listing(WHOLE + WHOLE.replace("2026-01-02T", "soon"))),
    ],
)
def test_an_unusual_answer_is_left_whole_to_botocore(status, body):
    response, parsed = {"status_code": status, "body": body}, {}
    parse_contents(response, parsed)
    assert (response["body"], parsed) == (body, {})
