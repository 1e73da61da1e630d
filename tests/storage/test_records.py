import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from hedgerow.data.schema import Target
from hedgerow.storage.records import pack, unpack

arrays = st_numpy.arrays(st.sampled_from(["f4", "f8", "i8", "u1", "?"]), st_numpy.array_shapes(min_dims=0, min_side=0))
keys = st.sampled_from(["array", "dict", "record", "tuple"]) | st.text(max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | arrays | arrays.map(np.transpose),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=6,
)


@given(values)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_a_value_comes_back_as_it_was_packed(value):
    back = unpack(pack(value))
    assert type(back) is type(value)
    np.testing.assert_equal(back, value)


def test_a_record_comes_back_with_read_only_arrays():
    back = unpack(pack(Target("y", ("a", "b"), np.array([3, 4]), 1)))
    assert (back.name, back.classes, back.counts.tolist()) == ("y", ("a", "b"), [3, 4])
    assert not back.counts.flags.writeable


@pytest.mark.parametrize("value", [object(), np.array([object()]), {1: 2}, {3}])
def test_what_would_need_pickle_is_refused(value):
    with pytest.raises(TypeError, match="cannot be recorded"):
        pack(value)
