"""What the tests of windows need from the machine: a graphics driver, or a virtual screen."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

_OPENING = """\
import subprocess, time
import numpy as np, pytest
from PIL import ImageGrab
import sparsefield as sf

def send(*words):
    return subprocess.check_output(["xdotool", *map(str, words)], text=True, timeout=90).strip()

def place(title, x, y):
    "Move a window and give it the keyboard, as a window manager would. Returns its number."
    (number,) = [n for n in send("search", "--class", ".").split() if send("getwindowname", n) == title]
    send("windowmove", number, x, y, "windowfocus", number)
    return number

def until(frame):
    "Show frames until one returns something."
    deadline = time.monotonic() + 90
    while not (result := frame()):
        assert time.monotonic() < deadline
    return result

def on_screen(x, y):
    return ImageGrab.grab().getpixel((x, y))[:3]

"""


def require_driver():
    for name in ("pygfx", "imgui_bundle"):
        pytest.importorskip(name)
    adapters = pytest.importorskip("wgpu").gpu.enumerate_adapters_sync()
    if all(adapter.info["backend_type"] == "OpenGL" for adapter in adapters):
        pytest.skip("needs a Vulkan, Metal or Direct3D driver")


def run_script(script, folder, **environment):
    """In a fresh interpreter that has no display unless one is given."""
    path = folder / "script.py"
    path.write_text(_OPENING + textwrap.dedent(script))
    kept = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "WAYLAND_DISPLAY")}
    environment = kept | {"XDG_RUNTIME_DIR": str(folder)} | environment
    done = subprocess.run(
        [sys.executable, path], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


def run_on_virtual_screen(script, folder):
    """The script finds `send`, `place`, `until` and `on_screen` defined."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = "Xvfb -displayfd 1 -screen 0 640x480x24 -nolisten tcp -noreset".split()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            number = int(server.stdout.readline())
            return run_script(script, folder, DISPLAY=f":{number}")
        finally:
            server.terminate()
