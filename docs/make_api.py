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

These are the public names of `filtra_escnn`. "The host" is the library that a model is written in:
escnn or e2cnn. [The layer](layer.md) describes the arguments that the host's own classes gain."""
WIDTH = 100


def signature(name: str, function: object) -> str:
    """Without the annotations, which each version of Python spells in its own way."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", WIDTH, subsequent_indent="    ")


def paragraph(text: str) -> str:
    """One paragraph of a Google-style docstring, in Markdown."""
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    title, _, body = text.partition(":\n")
    if title not in ("Args", "Attributes", "Raises", "Returns"):
        return text
    body = textwrap.dedent(body)
    if title == "Returns":
        return f"**Returns.** {body}"
    entries = re.sub(r"^(\w+):", r"- `\1`:", body.replace("\n    ", "\n  "), flags=re.MULTILINE)
    return f"**{title.replace('Args', 'Arguments')}**\n\n{entries}"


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
    if not (is_class and name.startswith("models.")):  # Their functions build those.
        parts.append(f"```text\n{signature(name, thing.__init__ if is_class else thing)}\n```")
    parts += map(paragraph, inspect.cleandoc(thing.__doc__).split("\n\n"))
    if is_class and (lines := members(thing)):
        parts += ["**Members**", "\n".join(lines)]
    return parts


def page() -> str:
    contents, parts = ["| Topic | Names |", "|---|---|"], []
    for topic, names in TOPICS.items():
        links = (f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
        contents.append(f"| {topic} | {', '.join(links)} |")
        parts += [f"## {topic}", *(part for name in names for part in entry(name))]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
