import warnings

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def raise_on_numpy_warnings():
    with warnings.catch_warnings(), np.errstate(divide="raise", over="raise", invalid="raise"):
        warnings.simplefilter("error", RuntimeWarning)
        yield
