"""Images, videos, meshes and volumes as files. Each format's library loads when it is first needed."""

from sparsefield.tools.image import imread, imresize, imshow, imwrite
from sparsefield.tools.ply import PLYWriter
from sparsefield.tools.series import VTKSeries
from sparsefield.tools.surfaces import isosurface
from sparsefield.tools.vdb import read_vdb, write_vdb
from sparsefield.tools.video import VideoManager
from sparsefield.tools.vtk import write_vtk, write_vtk_mesh, write_vtk_particles

__all__ = [
    "PLYWriter", "VTKSeries", "VideoManager", "imread", "imresize", "imshow", "imwrite", "isosurface",
    "read_vdb", "write_vdb", "write_vtk", "write_vtk_mesh", "write_vtk_particles",
]  # fmt: skip
