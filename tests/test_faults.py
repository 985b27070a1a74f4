"""A few of the trials that `make bench` runs fifty of."""

import pytest

from tests.support.trials import Trial

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(("seed", "during_up", "during_destroy"), [(0, "restart", "kill"), (1, "kill", "restart")])
def test_a_stack_converges_through_faults(rehearse, seed, during_up, during_destroy):
    trial = Trial(rehearse, seed)
    trial.play(during_up, during_destroy)
    assert trial.happened[f"{during_up} during up"] == 1
    assert trial.run.context.injected
