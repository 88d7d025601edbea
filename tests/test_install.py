import os
import subprocess
import sys
from pathlib import Path


def test_the_demo_runs_from_an_installed_wheel(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, Path(__file__).parents[1]], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    demo = subprocess.run(
        [tmp_path / "site/bin/vprobe", "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "24 done, 0 failed" in demo.stdout and "gap_score" in (tmp_path / "demo-results/table2.md").read_text()
    assert (tmp_path / "site/vprobe/checkpoints/catalogue.csv").is_file()
