import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from displays import run_on_virtual_screen, run_script
from PIL import Image

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


def test_a_saved_frame_is_upright_and_the_next_starts_blank(tmp_path):
    with sf.GUI("test", (40, 20), 0x102030, show_gui=False) as gui:
        gui.circle((0.1, 0.9), 0xFF8000, 4)
        gui.show(tmp_path / "a.png")
        gui.show(tmp_path / "b.png")
        assert gui.running and gui.frame == 2 and not gui.get_event()
    assert not gui.running
    first, second = (np.asarray(Image.open(tmp_path / name)) for name in ("a.png", "b.png"))
    assert first.shape == (20, 40, 3) and first[1, 4].tolist() == [255, 128, 0]
    assert (second == (0x10, 0x20, 0x30)).all()


def test_a_fast_gui_keeps_its_image_from_frame_to_frame():
    gui = sf.GUI("test", 4, show_gui=False, fast_gui=True)
    gui.set_image(np.ones((4, 4)))
    gui.show()
    assert gui.get_image().min() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_it_says_so_once_and_draws(tmp_path):
    script = """
        import sys, warnings
        warnings.simplefilter("always")
        assert not {"PIL.ImageFont", "sdl2", "sparsefield.gui", "pygfx"} & set(sys.modules)
        for _ in range(2):
            gui = sf.GUI("test", 8, 0xFFFFFF)
            gui.show()
            assert gui.get_image().min() == 1
        sf.tools.imshow(np.zeros((8, 8)))
    """
    assert run_script(script, tmp_path).stderr.count("drawn off screen") == 1


def test_in_a_notebook_each_frame_replaces_the_last(monkeypatch):
    ipython, shown = pytest.importorskip("IPython"), []

    def display(image, display_id):
        shown.append(("new", image))
        return SimpleNamespace(update=lambda image: shown.append(("update", image)))

    monkeypatch.setattr(ipython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr("IPython.display.display", display)
    gui = sf.GUI("test", 8)
    for colour in (0xFF0000, 0x0000FF):
        gui.clear(colour)
        gui.show()
    pixels = [(how, Image.open(io.BytesIO(image.data)).getpixel((0, 0))) for how, image in shown]
    assert pixels == [("new", (255, 0, 0)), ("update", (0, 0, 255))]


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match="`gui` extra"):
        sf.tools.imwrite(np.ones((2, 2)), "any.png")


def test_a_real_window_shows_frames_and_reports_keys_clicks_and_widgets(tmp_path):
    script = """
        gui, other = sf.GUI("first", (400, 200), 0x0000FF), sf.GUI("second", 20)
        slider, button = gui.slider("size", 10, 20), gui.button("go")
        place("second", 500, 400), place("first", 0, 0)

        def awaited(*wanted):
            until(lambda: other.show() or gui.show() or gui.get_event(*wanted))
            return gui.event

        until(lambda: gui.circle((0.1, 0.9), 0xFF0000, 9) or gui.show() or on_screen(40, 20) == (255, 0, 0))
        assert on_screen(40, 180) == (0, 0, 255)
        for name, key in {"space": gui.SPACE, "Escape": gui.ESCAPE, "Left": gui.LEFT, "r": "r"}.items():
            send("key", name)
            assert awaited(gui.PRESS).key == key and gui.is_pressed(key)
            awaited((gui.RELEASE, key))
            assert not gui.is_pressed(key)
        send("keydown", "Shift_L", "mousemove", 100, 149, "mousedown", 3)
        event = awaited(gui.RMB)
        assert (event.type, event.pos, event.modifier) == (gui.PRESS, (0.25, 0.25), [gui.SHIFT])
        gui.show()
        assert gui.is_pressed(gui.RMB) and gui.is_pressed(gui.SHIFT) and gui.get_cursor_pos() == (0.25, 0.25)
        send("mouseup", 3, "keyup", "Shift_L", "click", 4)
        assert awaited(gui.WHEEL).delta == (0, 120)
        send("mousemove", 210, 10, "mousedown", 1, "mousemove", 300, 90, "mouseup", 1)
        send("mousemove", 300, 36, "click", 1)
        awaited(button)
        assert slider.value == pytest.approx(15, abs=0.1) and not other.get_event(gui.PRESS)

        import sdl2
        closing = sdl2.SDL_Event(sdl2.SDL_WINDOWEVENT)
        closing.window.event = sdl2.SDL_WINDOWEVENT_CLOSE
        closing.window.windowID = sdl2.SDL_GetWindowID(gui._screen._window)
        sdl2.SDL_PushEvent(closing)
        awaited(gui.EXIT)
        assert other.running and not gui.running
        with pytest.raises(RuntimeError, match="closed"):
            until(gui.show)
        gui.close()
        until(lambda: other.show() or on_screen(40, 180) != (0, 0, 255))
    """
    run_on_virtual_screen(script, tmp_path)


def test_a_request_to_quit_closes_every_window_once(tmp_path):
    pytest.importorskip("sdl2")
    script = """
        import os
        os.environ["SDL_VIDEODRIVER"] = "dummy"
        from sparsefield.gui.desktop import sdl
        sdl.SDL_GetCurrentVideoDriver = lambda: b"cocoa"
        windows, event = [sf.GUI("quit", 32) for _ in range(2)], sdl.SDL_Event(type=sdl.SDL_QUIT)
        sdl.SDL_PushEvent(event), sdl.SDL_PushEvent(event)
        for gui in windows:
            assert len(list(gui.get_events(gui.EXIT))) == 1 and not gui.running
    """
    run_script(script, tmp_path)
