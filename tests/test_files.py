"""Every writer leaves the previous file whole if it fails."""

import os
import stat

import numpy as np
import pytest
import scipy.sparse

import sparsefield as sf
from sparsefield.files import replacing, write_bytes

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.cpu_only
NOISE = np.random.default_rng(0).random((64, 64, 3))


def matrix(path):
    sf.linalg.SparseMatrix.from_scipy(scipy.sparse.csr_array(NOISE[..., 0])).mmwrite(path)


def cloud(path):
    writer = sf.tools.PLYWriter(4096)
    writer.add_vertex_pos(*NOISE.T)
    writer.export(path)


def video(path):
    pytest.importorskip("imageio_ffmpeg")
    manager = sf.tools.VideoManager(path.parent, path.name, automatic_build=False)
    if not path.exists():
        manager.write_frames(np.random.default_rng(0).random((12, 64, 64, 3)))
    manager.make_video(mp4=path.suffix == ".mp4", gif=path.suffix == ".gif")


def series(path):
    path.with_suffix(".vtu").touch()
    sf.tools.VTKSeries(path).add(0, path.with_suffix(".vtu"))


WRITERS = {
    "a.mtx": matrix,
    "a.mtx.gz": matrix,
    "a.png": lambda path: sf.tools.imwrite(NOISE, path),
    "a.vtu": lambda path: sf.tools.write_vtk_particles(NOISE[0], path),
    "a.ply": cloud,
    "a.mp4": video,
    "a.gif": video,
    "a.pvd": series,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_loses_nothing(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    good, listed, usual = (
        path.read_bytes(),
        set(tmp_path.iterdir()),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, usual[1]))
    try:
        with pytest.raises(OSError):
            WRITERS[name](path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert path.read_bytes() == good and set(tmp_path.iterdir()) == listed


def test_links_and_permissions_stay(tmp_path):
    real, link = tmp_path / ("long" * 63), tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_bytes(link, b"new")
    assert link.is_symlink() and real.read_bytes() == b"new" and stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as draft:
        assert draft == pipe
    assert pipe.is_fifo()


def test_a_missing_folder_is_reported_under_the_users_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/a.png"):
        write_bytes(tmp_path / "absent" / "a.png", b"")
