"""Runs the tests on the lowest release that setup.cfg allows: python validation/lowest.py FOLDER

The environment is made in FOLDER, unless there is one. Further arguments go to pytest. PyPI's torch
brings gigabytes of CUDA. To avoid that, first run
`micromamba create -p FOLDER python=3.11 pip pytorch-cpu=2.4.0`.
"""

import configparser
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    needed = settings["options"]["install_requires"].split()
    needed += settings["options.extras_require"]["dask"].split()
    pins = [line.replace(">=", "==") for line in needed]
    if not Path(folder).exists():
        venv.create(folder, with_pip=True)
    python = [Path(folder) / "bin" / "python", "-m"]
    tools = ["pytest", "pytest-xdist", "hypothesis", "phiflow"]
    subprocess.check_call([*python, "pip", "install", "-q", *pins, *tools, "--editable", ROOT])
    sys.exit(subprocess.call([*python, "pytest", "-q", *arguments], cwd=ROOT))
