import re
import subprocess
import sys
from pathlib import Path

import pytest

import recon
from recon.demo.scene import write_demo_scene

DOCS = (Path(__file__).parent.parent / "docs" / "api.md").read_text(encoding="utf-8")


def test_importing_the_package_loads_nothing_else():
    program = (
        "import sys, recon; print(*(m for m in sys.modules if m.startswith(('recon', 'torch', 'numpy'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["recon"]


def test_every_public_name_exists_and_is_documented():
    table = "".join(line for line in DOCS.splitlines() if line.startswith("| `"))
    for name in recon.__all__:
        assert getattr(recon, name).__name__ == name
        assert name in table and name in dir(recon)
    assert not hasattr(recon, "misspelt")


def test_the_documented_examples_do_what_they_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo_scene(Path("scenes/demo"), size=64, train_views=10, test_views=1)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL):
        exec(example, names)
    assert 0 < len(recon.load_splats(names["files"][0])) < len(names["splats"])
    assert len(recon.load_splats("pair.sog")) == 2 * len(names["middle"]) > 0
    losses = names["losses"]
    assert len(losses) == 100 and sum(losses[-10:]) < sum(losses[:10])
    assert float(names["depth"][60:80, 60:100].median()) == pytest.approx(3.9, abs=0.7)
    assert abs(names["gaussians"].means[0, 0].item()) < 0.1
    assert all(parameter.grad.abs().max() > 0 for parameter in names["field"].parameters())
