"""Images, videos and meshes as files. Each format's library loads when it is first needed."""

from sparsefield.tools.image import imread, imresize, imshow, imwrite
from sparsefield.tools.ply import PLYWriter
from sparsefield.tools.video import VideoManager
from sparsefield.tools.vtk import write_vtk, write_vtk_particles

__all__ = [
    "PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk",
    "write_vtk_particles",
]  # fmt: skip
