import ast
import re
from collections import Counter

import pytest

from support.tools import ROOT, parts, python

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]
RUNNABLE = [page for page in PAGES if "```python\n" in page.read_text()]
README_CODE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, cluster, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    finished = python("-c", code, cwd=tmp_path, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.returncode == 0, finished.stderr


def test_the_readmes_pipeline_and_job_count_words(cluster, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "count.py").write_text(README_CODE)
    finished = python("count.py", cwd=tmp_path, OVERHAND_CLUSTER=cluster.connection_file)
    notes = ROOT.glob("examples/data/notes/*")
    counts = Counter(sorted(word for note in notes for word in note.read_text().split()))
    top = ast.literal_eval(finished.stdout)
    assert top == [(word, counts[word]) for word, _ in top]
    assert [count for _, count in top] == [count for _, count in counts.most_common(3)]
    lines = [f"{word}\t{count}" for word, count in counts.items()]
    assert parts(tmp_path / "counts") == [
        [line for line in lines if line < "n"],
        [line for line in lines if line >= "n"],
    ]


def test_the_readmes_job_passes_mypy_once_it_is_annotated(tmp_path):
    pairs = "Iterator[tuple[str, int]]"
    code = README_CODE.replace("offset, line):", f"offset: int, line: str) -> {pairs}:")
    code = code.replace("word, counts):", f"word: str, counts: Sequence[int]) -> {pairs}:")
    (tmp_path / "count.py").write_text(f"from collections.abc import Iterator, Sequence\n{code}")
    finished = python("-m", "mypy", "--follow-imports=silent", tmp_path / "count.py", cwd=ROOT)
    assert finished.returncode == 0, finished.stdout


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them: in lower case, with hyphens for spaces, and no other punctuation."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_links_lead_to_files_and_headings_that_exist():
    links = [(page, to) for page in PAGES for to in re.findall(r"]\(([^):]+)\)", prose_of(page))]
    assert len(links) > len(PAGES)
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Docs")[2]
    listed = {ROOT / path for path in re.findall(r"]\((.*?)\)", table)}
    assert listed == set(PAGES) - {ROOT / "README.md"}


@pytest.mark.parametrize(
    "program", ["overhand run", "overhand up", "overhand_master", "overhand_worker"]
)
def test_the_reference_has_every_option(program):
    usage = python("-P", "-m", *program.split(), "--help").stdout.partition("\n\n")[0]
    options = set(re.findall(r"--[\w-]+", usage))
    assert options
    assert options <= set(re.findall(r"--[\w-]+", (ROOT / "docs/reference.md").read_text()))
