import numpy as np
import pytest

from freerun.optim.gram import SINGLE_PRECISION_FROM, Gram, spare_core


@pytest.mark.parametrize(("columns", "tolerance"), [(7, 1e-12), (SINGLE_PRECISION_FROM + 1, 1e-4)])
def test_blocks_add_up_to_the_whole_product(columns, tolerance):
    rows, gram = np.random.default_rng(0).normal(size=(40, columns)), Gram(columns)
    for block in (rows[:0], rows[:1], np.asfortranarray(rows[1:9]), rows[9:]):
        gram.add(block)
    np.testing.assert_allclose(gram.upper_triangle(columns - 2), np.triu(rows.T @ rows)[:-2, :-2], atol=tolerance)


def test_a_spare_core_changes_no_digit():
    rows, sums = np.random.default_rng(0).normal(size=(41, 1001)), []
    for spare in (True, False):
        token, gram = spare_core.set(spare), Gram(1001)
        gram.add(rows)
        spare_core.reset(token)
        sums.append(gram.upper_triangle(1001))
    np.testing.assert_array_equal(*sums)
