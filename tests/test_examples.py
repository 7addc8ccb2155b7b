"""The examples, and the code in the README and the docs."""

import doctest
import re
import runpy
from operator import attrgetter

import pytest
from support import ROOT, python

import filtra_escnn.models


def text(page):
    return page.read_text(encoding="utf-8")


PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The two layers are left out of `__all__`, so that `import *` works with e2cnn alone.
PUBLIC_NAMES = [*filtra_escnn.__all__, "R2Conv", "R2ConvTransposed"]
PUBLIC_NAMES += [f"nn.{name}" for name in filtra_escnn.nn.__all__]
PUBLIC_NAMES += ["models.resnet", "models.unet"]
BUILT = ["models.ResNet", "models.UNet"]  # Their functions have the examples.


def final_error(output):
    return float(re.search(r"([\d.]+) after", output)[1])


@pytest.mark.slow
def test_wide_resnet():
    output = python("examples/wide_resnet.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] and "the same scores" in output


@pytest.mark.slow
def test_unet():
    output = python("examples/unet.py")
    assert final_error(output) < 0.1 and float(output.split()[-1]) < 1e-4


@pytest.mark.slow
def test_diffusion():
    assert final_error(python("examples/diffusion.py")) < 0.3


@pytest.mark.slow
def test_vector_field():
    assert final_error(python("examples/vector_field.py")) < 0.3


@pytest.mark.slow
def test_voxels():
    assert float(python("examples/voxels.py").split()[-1]) > 0.9


@pytest.mark.slow
def test_convert_and_export():
    output = python("examples/convert_and_export.py")
    assert [float(r) < 1e-6 for r in re.findall(r"residual (\S+)", output)] == [True, True]


@pytest.mark.slow
def test_torchrun(torchrun):
    assert final_error(python(*torchrun, "examples.distributed")) < 0.3


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(text(page))], ids=lambda p: p.name
)
@pytest.mark.slow
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(PYTHON_BLOCK.findall(text(page))) + "\nprint('ran')", "utf-8")
    assert python(script, cwd=tmp_path).endswith("ran\n")


def leads_somewhere(page, path, anchor):
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page))
    assert [link for link in links if not leads_somewhere(page, *link)] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    links = [f"]({page.relative_to(ROOT).as_posix()})" for page in others]
    assert [link for link in links if link not in text(readme)] == []


@pytest.mark.parametrize("name", [None, *PUBLIC_NAMES], ids=lambda name: name or "the package")
@pytest.mark.slow
def test_a_docstring_has_an_example_that_runs_on_its_own(name):
    docstring = (attrgetter(name)(filtra_escnn) if name else filtra_escnn).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert sorted(sum(script["TOPICS"].values(), [])) == sorted(PUBLIC_NAMES + BUILT)
    assert text(script["PAGE"]) == script["page"](), "run: python docs/make_api.py"
