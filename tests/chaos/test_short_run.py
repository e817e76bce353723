import pytest

from tests.bed.jars import KafkaUnavailable
from tests.bed.postgres import PostgresUnavailable
from tests.chaos.run import GUARANTEES, run


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_the_guarantee_holds_under_each_kind_of_fault(guarantee, tmp_path):
    try:
        reports = run([guarantee], records=30_000, faults=5, seed=1, folder=tmp_path)
    except (KafkaUnavailable, PostgresUnavailable) as error:
        pytest.skip(str(error))
    assert [report.broken_promises for report in reports] == [{}, {}]
    assert {"kill", "freeze", "leave", "join", "broker crash"} <= reports[0].faults.keys()
