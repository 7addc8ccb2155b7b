"""Write reference/api.md from the docstrings. Run `python docs/make_api.py` after changing one."""

import inspect
import re
import textwrap
from operator import attrgetter
from pathlib import Path

import filtra_escnn.models

PAGE = Path(__file__).parent / "reference" / "api.md"
# In the order of the page. tests/test_examples.py checks that no public name is missing.
TOPICS = {
    "Models": ["models.resnet", "models.unet", "models.ResNet", "models.UNet"],
    "Layers": ["R2Conv", "R2ConvTransposed", "which_algorithm"],
    "Modules": [f"nn.{name}" for name in filtra_escnn.nn.__all__],
    "Switching a model": ["use_basis", "convert", "load_as_saved"],
    "Your own filters": ["base_filters", "set_base_filters", "FiltraBasisExpansion"],
    "Measuring": ["equivariance_error", "assert_equivariant", "EquivarianceReport"],
    "Turning your own images": ["error_by_angle", "AngleReport"],
    "Comparing the bases": ["compare", "compare_training"],
    "Deploying": ["export"],
}
INTRODUCTION = """\
<!-- Written by docs/make_api.py. Edit the docstrings, and run it again. -->

# API reference

These are the public names of `filtra_escnn`. `help()` shows each with an example.
[The layer](layer.md) describes the arguments that escnn's and e2cnn's own classes gain."""
# Functions return these, so nobody needs their constructors.
RETURNED = {"models.ResNet", "models.UNet", "EquivarianceReport", "AngleReport"}
WIDTH = 100


def signature(name: str, function: object) -> str:
    """Without the annotations, which each version of Python spells in its own way."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", WIDTH, subsequent_indent="    ")


def paragraph(text: str) -> str:
    """One paragraph of a Google-style docstring, in Markdown."""
    title, _, body = text.partition(":\n")
    if title not in ("Args", "Attributes", "Raises", "Returns"):
        return text
    body = textwrap.dedent(body)
    if title == "Returns":
        return f"**Returns.** {body}"
    entries = re.sub(r"^(\w+):", r"- `\1`:", body.replace("\n    ", "\n  "), flags=re.MULTILINE)
    return entries if title == "Args" else f"**{title}**\n\n{entries}"


def members(cls: type) -> list[str]:
    """A line for each of a class's own methods and properties that has a docstring."""
    lines = []
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member)
        if not name.startswith("_") and (is_method or isinstance(member, property)):
            head = signature(name, member) if is_method else name
            lines += [f"- `{head}`: {member.__doc__}"] if member.__doc__ else []
    return lines


def entry(name: str) -> list[str]:
    thing = attrgetter(name)(filtra_escnn)
    is_class = inspect.isclass(thing)
    parts = [f"### `{name}`"]
    if name not in RETURNED:
        parts.append(f"```text\n{signature(name, thing.__init__ if is_class else thing)}\n```")
    texts = inspect.cleandoc(thing.__doc__).split("\n\n")
    parts += [paragraph(text) for text in texts if not text.startswith(">>>")]
    if is_class and (lines := members(thing)):
        parts += ["**Members**", "\n".join(lines)]
    return parts


def page() -> str:
    parts = [INTRODUCTION]
    for topic, names in TOPICS.items():
        parts += [f"## {topic}", *(part for name in names for part in entry(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
