import subprocess
from pathlib import Path

import pytest

from scripts.benchmarks import publish

PAGE = """Before.

<!-- figure: one -->
```sh
cat recon/value
```
old
<!-- end -->

Between.

<!-- figure: two -->
```sh
echo 'a \\1 b'
```
<!-- end -->
"""


def commit(checkout, value):
    (checkout / "recon" / "value").write_text(value)
    for command in (
        "add .",
        "-c user.name=test -c user.email=test@example.org commit --no-gpg-sign -m change",
    ):
        subprocess.run(["git", *command.split()], cwd=checkout, check=True, capture_output=True)


@pytest.fixture
def checkout(tmp_path):
    for name in ("docs", "recon"):
        (tmp_path / name).mkdir()
    (tmp_path / "docs" / "page.md").write_text(PAGE)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    commit(tmp_path, "first")
    return tmp_path


def page(checkout):
    return (checkout / "docs" / "page.md").read_text()


def out_of_date(checkout, capsys):
    capsys.readouterr()
    publish.main(checkout, ["--list"])
    return [line.split(",")[0] for line in capsys.readouterr().out.splitlines()]


def test_what_commands_print_takes_the_place_of_the_old_figures(checkout):
    publish.main(checkout, [])
    lines = page(checkout).splitlines()
    assert {"Before.", "first", "Between.", "a \\1 b"} <= set(lines)
    assert "old" not in lines


def test_a_figure_is_out_of_date_once_the_code_has_changed(checkout, capsys):
    publish.main(checkout, ["one"])
    commit(checkout, "first")
    assert out_of_date(checkout, capsys) == ["two"]
    commit(checkout, "second")
    assert out_of_date(checkout, capsys) == ["one", "two"]


def test_a_failed_command_leaves_its_figures(checkout):
    failing = PAGE.replace("cat recon/value", "echo half\nfalse\necho rest")
    (checkout / "docs" / "page.md").write_text(failing)
    with pytest.raises(SystemExit, match="one failed"):
        publish.main(checkout, [])
    assert page(checkout) == failing


def test_uncommitted_code_is_not_measured(checkout, capsys):
    (checkout / "recon" / "value").write_text("draft")
    with pytest.raises(SystemExit):
        publish.main(checkout, [])
    assert "commit the changes" in capsys.readouterr().err
    assert page(checkout) == PAGE


def test_every_figure_in_the_docs_is_found_under_a_name_of_its_own():
    checkout = Path(__file__).parent.parent
    marks = sum(path.read_text("utf-8").count("<!-- figure:") for path in checkout.glob("docs/*.md"))
    assert len(publish.figures(checkout)) == marks > 0
