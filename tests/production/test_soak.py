import os

import pytest

from tests.soak import checks
from tests.soak.run import new_cluster, soak


@pytest.fixture(scope="module")
def soaked(tmp_path_factory):
    with new_cluster(tmp_path_factory.mktemp("soak")) as cluster:
        yield cluster, soak(cluster, drops=40, seed=1, seconds=180)


def test_a_short_soak_with_every_kind_of_fault_breaks_no_promise(soaked):
    cluster, result = soaked
    assert (len(result.stories), len(result.faults)) == (40, 10)
    assert checks.problems(cluster, result.stories) == {}


def test_the_soaks_checks_notice_each_kind_of_damage(soaked):
    cluster, result = soaked
    for process in cluster.workers:
        process.kill()
    story = next(story for story in result.stories if story.neighbour)
    os.remove(story.neighbour.data_files[0])
    namespace, name = story.name.split(".")
    cluster.catalog.request("DELETE", f"/v1/namespaces/{namespace}/tables/{name}_neighbour").ok()
    cluster.sql("UPDATE purge_job SET state = 'failed', finished_at = NULL WHERE state = 'succeeded'")
    cluster.sql("""UPDATE audit_entry SET text = replace(text, '"files_deleted":', '"files_deleted":-')""")
    problems = checks.problems(cluster, result.stories)
    assert problems.keys() == {"lost", "wrongly deleted", "stuck", "receipts", "audit chain"}
    assert any("its job is failed" in problem for problem in problems["stuck"])
