import numpy as np
import pytest

import softlane


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture(params=range(25))
def seeded(request):
    """Runs a property test once for each seed, which its name shows."""
    return np.random.default_rng(request.param)


@pytest.fixture(params=[*softlane.available_isas(), "reference"])
def isa(request):
    return request.param
