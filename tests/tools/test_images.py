"""OpenCV reads the files that we write, and it and Pillow write those that we read."""

import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import sparsefield as sf

cv2 = pytest.importorskip("cv2")
PICTURE = np.random.default_rng(0).integers(256, size=(6, 4, 4), dtype=np.uint8)


def upright(rows):
    rows = np.atleast_3d(rows)
    return rows[::-1].swapaxes(0, 1)[..., [2, 1, 0, 3][: rows.shape[2]] if rows.shape[2] > 1 else [0]]


@pytest.mark.parametrize("name, channels", [("a.png", 1), ("a.png", 3), ("a.PNG", 4), ("a.bmp", 3)])
def test_an_image_reads_back(tmp_path, name, channels):
    image, field = PICTURE[..., :channels], sf.Vector.field(channels, float, (6, 4))
    field.from_numpy(image / 255)
    for source in (image, field, image.astype(np.uint16) * 257):
        sf.tools.imwrite(source, tmp_path / name)
        assert_array_equal(upright(cv2.imread(str(tmp_path / name), cv2.IMREAD_UNCHANGED)), image)
        assert_array_equal(sf.tools.imread(tmp_path / name), image)


def test_values_out_of_range_are_clipped_and_a_jpeg_drops_alpha(tmp_path):
    sf.tools.imwrite(np.array([[-1, np.nan, 2, np.inf]]), tmp_path / "a.png")
    assert sf.tools.imread(tmp_path / "a.png").ravel().tolist() == [0, 0, 255, 255]
    sf.tools.imwrite(np.full((8, 8, 4), (1, 0.5, 0, 0)), tmp_path / "a.jpg")
    assert_allclose(upright(cv2.imread(str(tmp_path / "a.jpg")))[3, 3], (255, 128, 0), atol=3)


def test_palettes_deep_greys_and_turned_photographs_read_like_plain_files(tmp_path):
    path, grey = tmp_path / "a.png", PICTURE[..., 0].T[::-1]
    Image.fromarray(PICTURE[..., :3].swapaxes(0, 1)[::-1]).quantize(256).save(path)
    assert_array_equal(sf.tools.imread(path), PICTURE[..., :3])
    cv2.imwrite(str(path), grey.astype(np.uint16) * 257)
    assert_array_equal(sf.tools.imread(path, 3), PICTURE[..., [0, 0, 0]])
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(grey[::-1, ::-1]).save(path, exif=exif)
    assert_array_equal(sf.tools.imread(path), PICTURE[..., :1])


def test_a_refused_image_leaves_the_old_file(tmp_path):
    (tmp_path / "a.png").write_text("old")
    with pytest.raises(ValueError, match="channels"):
        sf.tools.imwrite(np.zeros((2, 2, 5)), tmp_path / "a.png")
    assert (tmp_path / "a.png").read_text() == "old"


def test_resizing_picks_the_pixels_that_taichi_picks():
    image = np.arange(12).reshape(4, 3)
    assert sf.tools.imresize(image, 3, 2).tolist() == [[0, 1], [3, 4], [6, 7]]
    assert sf.tools.imresize(image, 6)[:, 2].tolist() == [1, 1, 4, 7, 7, 10]


def frames_of(path):
    video, frames = cv2.VideoCapture(path), []
    while (frame := video.read()[1]) is not None:
        frames.append(upright(frame))
    return np.array(frames), video.get(cv2.CAP_PROP_FPS)


def test_videos_hold_this_runs_frames_in_order(tmp_path, monkeypatch):
    pytest.importorskip("imageio_ffmpeg")
    monkeypatch.chdir(tmp_path)
    folder = "-my 100% $(videos); it's"
    sf.tools.VideoManager(folder, automatic_build=False).write_frames(np.zeros((7, 8, 8)))
    inverter = SimpleNamespace(process=lambda image: 1 - image)
    video = sf.tools.VideoManager(folder, "run.1", post_processor=inverter, framerate=10)
    images = np.ones((5, 33, 17, 3))
    images[:, :16, :8, 0] = np.linspace(0, 0.8, 5)[:, None, None]
    video.write_frames(images)
    assert len(frames_of(str(tmp_path / video.get_output_filename(".mp4")))[0]) == 4
    video.make_video()
    for suffix in (".mp4", ".gif"):
        frames, rate = frames_of(str(tmp_path / folder / f"run.1{suffix}"))
        assert frames.shape == (5, 32, 16, 3) and rate == pytest.approx(10)
        assert_allclose(frames[:, [4, 28], 3] / 255, 1 - images[:, [4, 28], 3], atol=0.06)
    (tmp_path / folder / "frames" / "mine.png").touch()
    video.clean_frames()
    assert [path.name for path in (tmp_path / folder / "frames").iterdir()] == ["mine.png"]
    with pytest.raises(RuntimeError, match="no frames"):
        video.make_video()


def test_a_gif_of_very_many_colours_stays_close(tmp_path):
    ramps = np.stack(np.indices((128, 128)), -1) / 127
    video = sf.tools.VideoManager(tmp_path)
    video.write_frame(ramps)
    video.make_video(mp4=False)
    (frame,), _ = frames_of(video.get_output_filename(".gif"))
    assert np.abs(frame[..., :2] / 255 - ramps).mean() < 0.03


@pytest.mark.parametrize("framerate", [7, 24, 30, 60, 120])
def test_a_gif_keeps_time_and_small_features(tmp_path, framerate):
    x, y = np.mgrid[:128, :128] / 128
    video = sf.tools.VideoManager(tmp_path, framerate=framerate, automatic_build=False)
    for level in np.linspace(0, 0.3, 24):
        frame = np.dstack([x, 0.7 * y, level * x])
        frame[70:72, 70:72] = 0, 0, 1
        video.write_frame(frame)
    video.make_video(mp4=False)
    with Image.open(video.get_output_filename(".gif")) as gif:
        assert_allclose(gif.convert("RGB").getpixel((70, 127 - 70)), (0, 0, 255), atol=40)
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert min(durations) >= 20 and sum(durations) == pytest.approx(24_000 / framerate, abs=20)


@pytest.mark.parametrize("suffix", [".png", ".tga", ".tiff"])
def test_grey_and_alpha_stay_so(tmp_path, suffix):
    Image.new("LA", (4, 3), (200, 90)).save(path := tmp_path / f"grün{suffix}")
    assert [sf.tools.imread(path, n)[0, 0].tolist() for n in range(5)] == [
        [200, 90], [200], [200, 90], [200] * 3, [200, 200, 200, 90]
    ]  # fmt: skip
    sf.tools.imwrite(sf.tools.imread(path), path)
    assert Image.open(path).convert("RGBA").getpixel((0, 0)) == (200, 200, 200, 90)


def test_a_bitmaps_unused_byte_is_no_alpha(tmp_path):
    Image.new("RGBA", (2, 2), (1, 2, 3, 0)).save(tmp_path / "a.bmp")
    assert sf.tools.imread(tmp_path / "a.bmp")[0, 0].tolist() == [1, 2, 3, 255]


def test_sixteen_bits_of_grey_and_alpha(tmp_path):
    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 4, 0, 0, 0), zlib.compress(bytes([0, 200, 7, 90, 255]))
    chunks = b"IHDR" + header, b"IDAT" + row, b"IEND"
    packed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))
    assert sf.tools.imread(tmp_path / "a.png").tolist() == [[[200, 90]]]


@pytest.mark.parametrize("suffix, expected", [(".hdr", [186, 136, 255]), (".tiff", [128, 64, 255])])
def test_floats_are_clipped_and_light_gets_its_gamma(tmp_path, suffix, expected):
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), np.full((2, 9, 3), (2, 0.25, 0.5), np.float32))
    assert sf.tools.imread(path).tolist() == [[expected] * 2] * 9


@pytest.mark.parametrize(
    "name, mode",
    [
        ("a.png", "1"),
        ("a.bmp", "P"),
        ("a.bmp", "L"),
        ("a.bmp", "1"),
        ("a.gif", "P"),
        ("a.jpg", "CMYK"),
        ("a.jpg", "L"),
        ("a.tga", "RGBA"),
        ("a.ppm", "RGB"),
        ("a.pgm", "L"),
        ("a.tiff", "P"),
        ("a.tiff", "CMYK"),
        ("a.tiff", "RGBA"),
        ("a.webp", "RGBA"),
    ],
)
def test_other_kinds_of_file_read_as_pillow_shows_them(tmp_path, name, mode):
    picture = Image.fromarray(PICTURE.repeat(8, 0).repeat(8, 1))
    if mode == "P" and name.endswith((".bmp", ".tiff")):
        picture = picture.convert("RGB")  # Their palettes have no alpha.
    picture.convert(mode).save(tmp_path / name, lossless=True)
    shown = np.asarray(Image.open(tmp_path / name).convert("RGBA"))[::-1].swapaxes(0, 1)
    assert_allclose(sf.tools.imread(tmp_path / name, 4), shown.astype(int), atol=2)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_a_misnamed_file_reads_and_a_cut_one_is_refused(tmp_path, suffix):
    sf.tools.imwrite(np.random.default_rng(0).random((64, 64, 3)), path := tmp_path / f"a{suffix}")
    (other := tmp_path / "a.tga").write_bytes(path.read_bytes())
    assert_array_equal(sf.tools.imread(other), sf.tools.imread(path))
    if suffix == ".jpg":
        (padded := tmp_path / "b.jpg").write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
        assert_array_equal(sf.tools.imread(padded), sf.tools.imread(path))
    for size in (other.stat().st_size // 2, 0):
        path.write_bytes(other.read_bytes()[:size])
        with pytest.raises(OSError, match="cannot read"):
            sf.tools.imread(path)
    with pytest.raises(FileNotFoundError):
        sf.tools.imread(tmp_path / "absent.png")
