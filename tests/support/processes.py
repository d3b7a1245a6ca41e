"""Running a script in a fresh interpreter, where memory and imports can be observed."""

import json
import subprocess
import sys
import textwrap

_OPENING = """\
import json, resource, sys
import numpy as np
import sparsefield as sf

def megabytes(column=1):
    "Resident memory, or for column 0 the address space."
    with open("/proc/self/statm") as status:
        return int(status.read().split()[column]) * resource.getpagesize() / 2**20

def report(**figures):
    print(json.dumps(figures))

"""


def reported_by(script, folder):
    """What the script passes to `report`. It finds `np`, `sf` and `megabytes` defined."""
    path = folder / "script.py"
    path.write_text(_OPENING + textwrap.dedent(script))
    done = subprocess.run([sys.executable, str(path)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
