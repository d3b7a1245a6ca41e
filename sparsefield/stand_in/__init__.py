"""The folder that `python -m sparsefield script.py` puts first on `sys.path`, so that it supplies `taichi`.

Unlike an import hook, a path also reaches the processes that `multiprocessing` spawns.
"""
