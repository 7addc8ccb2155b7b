"""filtra-escnn's stand-in for lie-learn. It has only `wigner_D_matrix`, which escnn uses."""

import sys
from collections.abc import Sequence
from types import ModuleType


def advice(missing: str) -> str:
    return (
        f"{missing} is not in filtra-escnn's stand-in for lie-learn, which has only "
        "wigner_D_matrix. For the real lie-learn, which needs numpy 1, run: "
        "pip install --upgrade lie-learn"
    )


class _Missing:
    """The last finder. Python asks it only for a module that no other has found."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if name.startswith(f"{__name__}."):
            # With a `name`, `from lie_learn import spaces` would replace the message with its own.
            raise ModuleNotFoundError(advice(name))


sys.meta_path.append(_Missing)
