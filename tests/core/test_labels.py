import numpy as np
import pytest
import xarray as xr

from partialbayes.core.inputs import require_aligned
from partialbayes.core.traces import build_dataset, load_trace, scalar_draws


def test_rows_in_another_order_are_not_paired():
    x = xr.DataArray([1.0, 2, 3], coords={"i": [0, 1, 2]})
    require_aligned(x=x, z=x + 1, plain=[1, 2, 3])
    with pytest.raises(ValueError, match="different indexes"):
        require_aligned(x=x, z=x[::-1])


def test_a_column_of_draws_is_one_chain():
    flat = np.arange(5.0)
    xr.testing.assert_identical(load_trace({"x": flat[:, None]}), load_trace({"x": flat}))


def test_repeated_labels_lose_no_element():
    draws = build_dataset({"x": np.ones((1, 4, 2))}, dims={"x": ["g"]}, coords={"g": ["a", "a"]})
    assert list(scalar_draws(draws)) == ["x[a #0]", "x[a #1]"]
