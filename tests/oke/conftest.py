import pytest

from tests.oke.deploying import Deployment


@pytest.fixture
def deployment(rehearse):
    return lambda fleet="oke", world=None: Deployment(rehearse(fleet, world))
