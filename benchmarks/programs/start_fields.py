"""The smallest program, run as `start_fields.py warm|cold PACKAGE`."""

import importlib
import sys

sf = importlib.import_module(sys.argv[2])
sf.init(arch=sf.cpu, offline_cache=sys.argv[1] == "warm")


@sf.kernel
def greet():
    print(6 * 7)


greet()
sf.sync()
