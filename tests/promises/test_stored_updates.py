"""On a fixed batch, each agent learns what it learned in a release. Never remake the file to pass this."""

from pathlib import Path

import numpy as np
import pytest

from tests.promises.stored_updates import FILES, updates_on, within


@pytest.mark.parametrize(("file", "case"), [(file, case) for file in FILES for case in FILES[file]])
def test_losses_gradients_and_weights_are_those_of_the_release(file, case):
    with np.load(Path(__file__).with_name(file)) as stored:
        given, expected = (within(stored, f"{case}/{part}/") for part in ("given", "results"))
    found = updates_on(given)
    assert found.keys() == expected.keys() and np.abs(expected["0/gradient"]).max() > 0
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=2e-5, err_msg=name)
