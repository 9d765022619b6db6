import pytest

from tests.cluster import chaos


@pytest.mark.timeout(900)
def test_a_short_chaos_loses_nothing_and_changes_no_result(stack):
    # The deaths of a worker and of the head take long, and have tests of their own.
    found = chaos.run(stack, jobs=6, kills=3, seed=0, victims=("runner", "api", "postgres"))
    assert found.faults == []
    assert found.experiments == 6 + 3
