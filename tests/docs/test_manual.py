"""Every code block of the manual runs as printed, and every link leads somewhere.

The manual is the Markdown files at the top of the checkout and under docs/. Each block is fenced,
and has one of three labels. An indented or unlabelled block fails.

- `python`: a page's blocks run in order, in one namespace. A page picks its own device, usually
  with `torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")`. It runs once
  with the GPU hidden, and again under the `cuda` marker. `init_process_group` gives one rank.
- `sh`: one command to a line, which a backslash may continue. The commands run among the Python
  blocks, in a temporary stand-in for the checkout, and must exit with 0. `export` lasts to the end
  of the page. `flashinfer-like` runs in this process.
- `text`: maths, diagrams, signatures and output. It is not run.

Make a block runnable if you can. If it cannot run in seconds on a CPU, put a comment that says why
on the line above its fence:

    <!-- needs: a GPU -->
    <!-- needs: a GPU, FLA and several minutes -->
    <!-- needs: the network -->

A block that needs exactly "a GPU" runs under the `cuda` marker. Any other is never run, but is
still checked. Its Python must compile, and the names that it takes from this package must exist.
Its commands must pass their real parsers, and name only files, make targets, extras and pytest
markers that exist.

In docs/adding_an_operation.md, a block that starts with a path in a comment is a file, in any
language. tests/generator/test_adding_an_operation.py writes those files, builds them and runs them.
"""

import re

import pytest

from docs import pages, running
from docs.pages import Page
from flashinfer_like.reference import gated_delta_rule, relative_error
from toy_project import REPOSITORY

PAGES = pages.names()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def check_blocks(page):
    for block in page.blocks:
        running.check_block(page, block)


def check_links(page):
    for link in page.links():
        if not re.match(r"\w+:", link):
            pages.check_link(link, page.path.parent, page.path)


@pytest.mark.parametrize("name", PAGES)
def test_blocks_are_well_formed(name):
    page = Page(REPOSITORY / name)
    assert not page.faults
    check_blocks(page)


@pytest.mark.parametrize("name", pages.names())
def test_links_resolve(name):
    check_links(Page(REPOSITORY / name))


def test_the_pages_that_the_sources_name_exist():
    folders = ("examples", "flashinfer_like", "jit", "tools")
    sources = [path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")]
    pattern = re.compile(r"\bdocs/[\w/]+\.md(?:#[\w-]+)?")
    links = {link for path in sources for link in pattern.findall(path.read_text())}
    assert links
    for link in links:
        pages.check_link(link, REPOSITORY)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [name for name in PAGES if name != "README.md"])
def test_blocks_run(name, device, tmp_path):
    running.run_page(Page(REPOSITORY / name), device, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_the_readme_runs_and_matches_the_reference(device, tmp_path):
    names = running.run_page(Page(REPOSITORY / "README.md"), device, tmp_path)
    assert names["output"].device.type == device
    inputs = (names[name] for name in ("q", "k", "v", "g", "beta"))
    expected = gated_delta_rule(*inputs, cu_seqlens=[0, 300, 1000], use_qk_l2norm_in_kernel=True)
    assert max(map(relative_error, (names["output"], names["state"]), expected)) < 1e-2


def fenced(language, code, needs=None):
    mark = f"<!-- needs: {needs} -->\n" if needs else ""
    return f"{mark}```{language}\n{code}\n```\n"


def check_page(text, folder):
    (folder / "page.md").write_text(f"# A `page`, here\n\n{text}")
    page = Page(folder / "page.md")
    assert not page.faults, page.faults
    check_blocks(page)
    check_links(page)
    return running.run_page(page, "cpu", folder)


PLANTED = {
    "Text\n\n    print(1)\n": "an indented block",
    "- Item\n\n      print(1)\n": "an indented block",
    "> ```python\n> 1\n> ```\n": "a quoted or HTML block",
    "```python\n1\n": "never closed",
    "<!-- needs: a GPU -->\nText\n": "has no code block",
    fenced("", "1"): "label it",
    fenced("bash", "true"): "label it",
    fenced("python", "x = 1") + fenced("python", "assert x == 2, 'planted'"): "planted",
    fenced("python", "from flashinfer_like import warmup\nwarmup(size=1)"): "size",
    fenced("python", "return", "a GPU"): "outside function",
    fenced("python", "from flashinfer_like import chunk", "a GPU"): "no flashinfer_like.chunk",
    fenced("python", "flashinfer_like.warm_up()", "a GPU"): "no flashinfer_like.warm_up",
    fenced("sh", "false | cat"): "exits with 1",
    fenced("sh", "flashinfer-like build --arch sm_10"): "exits with 2",
    fenced("sh", "make test"): "mark its block",
    fenced("sh", "A=1 flashinfer-like build \\\n  --ops gdn", "minutes"): "the parser refuses",
    fenced("sh", "python tools/check_kernels.py --planted", "minutes"): "the parser refuses",
    fenced("sh", "flashinfer-like bench kda --planted", "a GPU"): "the parser refuses",
    fenced("sh", "make tests", "minutes"): "no make target",
    fenced("sh", "pip install '.[plots]'", "the network"): "no extra",
    fenced("sh", "python -m pytest tests/absent", "minutes"): "no tests/absent",
    fenced("sh", "python -m pytest -m 'not gpu'", "minutes"): "no marker",
    fenced("sh", "python -m examples.absent", "minutes"): "no examples/absent.py",
    "[link](absent.md)": "no file",
    "[link](#absent)": "no heading",
}


@pytest.mark.parametrize(("text", "message"), PLANTED.items(), ids=range(len(PLANTED)))
def test_a_planted_mistake_fails(text, message, tmp_path):
    with pytest.raises((AssertionError, SyntaxError, TypeError), match=message):
        check_page(text, tmp_path)


def test_a_page_runs_in_order_and_skips_what_is_marked(tmp_path):
    text = (
        fenced("sh", "export WORD=right  # lasts\necho $WORD > word")
        + fenced("python", "word = open('word').read()")
        + fenced("python", "word = 'wrong'", "a GPU")
        + fenced("text", "word = 'wrong'")
        + "1. [An item](#a-page-here)\n\n   ```python\n   word = word.strip()\n   ```\n"
    )
    assert check_page(text, tmp_path)["word"] == "right"
