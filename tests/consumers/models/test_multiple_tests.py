import numpy as np
from scipy.stats import false_discovery_control

from consumers.models.multiple_tests import FALSE_DISCOVERY_RATE, benjamini_hochberg


def test_the_tests_that_pass_are_those_that_pass_in_scipy():
    rng = np.random.default_rng(0)
    for size in range(1, 60):
        p_values = rng.random(size) ** rng.uniform(1, 8)
        expected = false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE
        assert benjamini_hochberg(p_values).tolist() == expected.tolist()
    assert benjamini_hochberg([]).tolist() == []
