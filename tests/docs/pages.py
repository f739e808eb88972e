"""Reads a Markdown page: its code blocks, links and anchors."""

import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from toy_project import REPOSITORY

_FENCE = re.compile(r"( *)(`{3,}|~{3,})(.*)")
_MARK = re.compile(r" *<!-- needs: (\S.*) -->")
_ITEM = re.compile(r" *(?:[-*+]|\d+[.)]) +")
_FILE = re.compile(r"(?:#|//) (\w+/\S+\.\w+)\n")


class Block(NamedTuple):
    line: int  # Of the opening fence
    language: str
    code: str
    needs: str | None

    @property
    def file(self):
        """The path that a comment on the first line names, if the block is a file to create."""
        return (found := _FILE.match(self.code)) and found[1]


class Page:
    def __init__(self, path):
        self.path, self.blocks, self.faults, self._prose = Path(path), [], [], []
        lines = enumerate(self.path.read_text().splitlines(), 1)
        needs, previous, margin = None, "", 0
        for number, line in lines:
            indent = len(line) - len(line.lstrip(" "))
            if fence := _FENCE.fullmatch(line):
                code = self._fenced(lines, fence[2], number)
                self.blocks.append(Block(number, fence[3].strip(), code, needs))
                needs, previous = None, ""
                continue
            if needs and line:
                self.faults.append(f"line {number}: the mark above has no code block")
                needs = None
            if line and (not previous or previous.startswith("#")):
                margin = margin if indent else 0
                if indent >= margin + 4 or line.startswith("\t"):
                    self.faults.append(f"line {number}: an indented block; fence it and label it")
            if re.search(r"^ *>.*```|<pre\b", line):
                self.faults.append(f"line {number}: a quoted or HTML block; fence it and label it")
            if item := _ITEM.match(line):
                margin = item.end()
            if mark := _MARK.fullmatch(line):
                needs, line = mark[1], ""
            self._prose.append(line)
            previous = line.strip()

    def _fenced(self, lines, fence, start):
        code = []
        for _, line in lines:
            if line.strip() == fence:
                return textwrap.dedent("".join(code))
            code.append(line + "\n")
        raise AssertionError(f"{self.path}:{start}: the fence is never closed")

    def links(self):
        text = re.sub(r"`[^`]*`", "", "\n".join(self._prose))
        return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"(?m)^\[[^\]]+\]: +(\S+)", text)

    def anchors(self):
        """As GitHub names them."""
        seen = Counter()
        for line in self._prose:
            if heading := re.fullmatch(r"#+ +(.*)", line):
                title = re.sub(r"\]\([^)]*\)", "", heading[1]).strip().lower()
                name = re.sub(r"[^\w -]", "", title).replace(" ", "-")
                yield f"{name}-{seen[name]}" if seen[name] else name
                seen[name] += 1


def names():
    """Every page of the manual, relative to the checkout."""
    paths = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]
    return sorted(str(path.relative_to(REPOSITORY)) for path in paths)


def check_link(link, folder, page=None):
    """`link` is relative to `folder`, and a bare anchor is one of `page`."""
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    assert target.exists(), f"the link {link} leads to no file"
    if anchor:
        assert anchor in set(Page(target).anchors()), f"the link {link} leads to no heading"
