from hypothesis import given, settings
from random_forms import cases, check


@settings(max_examples=48)
@given(cases())
def test_residual_and_derivatives(case):
    check(case)
