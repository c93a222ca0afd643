"""S3 does not replicate the delete of a version, so a receipt must tell of replicas."""

import pytest

from tests.support.minio import replication_rule, s3_error
from tests.workers.purge.lake import Crash, crash, kept
from tests.workers.purge.test_refused_deletes import bucket_lake, restrict

TAGGED = "<Tag><Key>k</Key><Value>v</Value></Tag>"


@pytest.fixture
def versioned(s3_answers, open_lake, minio):
    return bucket_lake(open_lake, minio, versioned=True)


def test_the_plan_and_the_receipt_count_the_files_that_a_rule_covers(versioned, s3_answers):
    deletion = versioned.dropped(versioned.build("t"))
    for rule, replicated in [
        (replication_rule("<Filter><Prefix>root/t2</Prefix></Filter>"), None),
        (replication_rule("<Prefix>root/t/da</Prefix>"), 3),
        (replication_rule(f"<Filter><And><Prefix>root/t/metadata/</Prefix>{TAGGED}</And></Filter>"), 4),
        (replication_rule("<Prefix>ro</Prefix>", "Disabled"), 7),
        (replication_rule("<Filter/>"), 7),
    ]:
        s3_answers["GetBucketReplication"] = rule
        assert kept(versioned.dry_run(deletion).ok()).get("replicas-remain") == replicated, rule
    receipt = versioned.purge(deletion)
    assert (receipt["outcome"], kept(receipt), versioned.files()) == (
        "partial",
        {"replicas-remain": 7},
        set(),
    )
    assert "mirror" in receipt["kept"][0]["detail"]


def test_replicas_are_still_reported_once_the_files_and_the_rule_are_gone(versioned, s3_answers):
    deletion = versioned.dropped(versioned.build("t"))
    s3_answers["GetBucketReplication"] = replication_rule("")
    versioned.tap.before("delete", crash, call=2)
    with pytest.raises(Crash):
        versioned.attempt(deletion)
    s3_answers.clear()
    assert versioned.recover(deletion).state == "succeeded"
    assert kept(versioned.receipt(deletion)) == kept(versioned.purge(deletion)) == {"replicas-remain": 7}


def test_files_that_say_they_were_replicated_count_without_a_rule(versioned, s3_answers):
    deletion = versioned.dropped(versioned.build("t"))
    s3_answers["HeadObject"] = (200, "", ("x-amz-replication-status", "REPLICA"))
    assert kept(versioned.purge(deletion)) == {"replicas-remain": 7}


@pytest.mark.parametrize("is_versioned", [True, False])
def test_rules_that_may_not_be_read_are_noted_if_the_bucket_can_have_any(open_lake, minio, is_versioned):
    lake = bucket_lake(open_lake, minio, versioned=is_versioned)
    deletion = lake.dropped(lake.build("t"))
    restrict(lake, "s3:GetReplicationConfiguration")
    receipt = lake.purge(deletion)
    assert (receipt["outcome"], len(receipt["notes"])) == ("erased", int(is_versioned))
    assert all("Replication could not be checked" in note for note in receipt["notes"])


def test_an_outage_is_waited_out_and_a_server_without_the_request_is_noted(versioned, s3_answers):
    deletion = versioned.dropped(versioned.build("t"))
    s3_answers["GetBucketReplication"] = s3_error(500, "InternalError")
    assert (versioned.attempt(deletion).state, versioned.deletion(deletion).state) == ("pending", "retained")
    s3_answers["GetBucketReplication"] = s3_error(501, "NotImplemented")
    assert versioned.recover(deletion).state == "succeeded"
    assert "Replication could not be checked" in versioned.receipt(deletion)["notes"][0]


def test_a_purge_that_ends_with_keep_files_still_tells_of_replicas(s3_answers, open_lake, minio):
    lake = bucket_lake(open_lake, minio, versioned=True)
    deletion = lake.dropped(lake.build("t"))
    s3_answers["GetBucketReplication"] = replication_rule("")
    lake.tap.before("delete", lambda: lake.order_purge(deletion, keep_files=True).ok())
    receipt = lake.purge(deletion)
    assert receipt["files_deleted"] == 3
    assert "replicas-remain" in kept(receipt)
