"""Stands in for lie-learn, which does not import under numpy 2. escnn calls it for SO(3) alone."""


def wigner_D_matrix(*arguments, **keywords):
    raise RuntimeError("the tests' stand-in for lie-learn has no SO(3)")
