from random_forms import run


def test_residual_and_derivatives():
    assert run(48) == 48
