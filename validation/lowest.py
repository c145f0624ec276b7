"""Runs the tests on the lowest release that setup.cfg allows: python validation/lowest.py FOLDER

The environment is made in FOLDER. Further arguments go to pytest. torch stays at the release that
the Makefile pins, since older ones come only with gigabytes of CUDA.
"""

import configparser
import re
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
    pins = [line.replace(">=", "==") for line in needed if not line.startswith("torch")]
    pins += re.findall(r"torch==\S+", (ROOT / "Makefile").read_text())[:1]
    venv.create(folder, with_pip=True)
    python = [Path(folder) / "bin" / "python", "-m"]
    tools = ["pytest", "pytest-xdist", "hypothesis", "phiflow"]
    subprocess.check_call([*python, "pip", "install", "-q", *pins, *tools, "--editable", ROOT])
    sys.exit(subprocess.call([*python, "pytest", "-q", *arguments], cwd=ROOT))
