"""Pillow and FFmpeg write the files, and OpenCV reads them."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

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
