import pytest
from convergence import STUDIES, order


@pytest.mark.parametrize("study", STUDIES, ids=lambda s: "-".join(map(str, (s[0], *s[2]))))
def test_order(study):
    _, error, arguments, size, expected = study
    assert order(error, *arguments, n=size) == pytest.approx(expected, abs=0.1)
