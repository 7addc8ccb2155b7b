"""The examples, and the code in the README and the docs."""

import doctest
import re

import pytest
from support import ROOT, python

import filtra_escnn._hosts.escnn_layers

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def final_error(output):
    return float(re.search(r"([\d.]+) after", output)[1])


def test_wide_resnet():
    output = python("examples/wide_resnet.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] and "the same scores" in output


def test_unet():
    assert final_error(python("examples/unet.py")) < 0.1


def test_vector_field():
    assert final_error(python("examples/vector_field.py")) < 0.3


def test_convert_and_export():
    output = python("examples/convert_and_export.py")
    assert [float(r) < 1e-6 for r in re.findall(r"residual (\S+)", output)] == [True, True]


def test_torchrun(torchrun):
    assert final_error(python(*torchrun, "examples/distributed.py")) < 0.3


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(PYTHON_BLOCK.findall(page.read_text())) + "\nprint('ran')")
    assert python(script, cwd=tmp_path).endswith("ran\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_docstring_example():
    module = filtra_escnn._hosts.escnn_layers
    (example,) = doctest.DocTestFinder().find(module.R2Conv, globs=vars(module))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
