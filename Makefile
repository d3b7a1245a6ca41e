PYTHON ?= python3
# Who `make bench` runs, each in a process of its own, and further pytest options (ARGS="-k stencil").
LIBRARIES ?= sparsefield passes-off taichi quadrants warp numba scipy pyamg skimage
SCALE ?= 1
ARGS ?=
# Names the result files, so that a run of a few cases does not replace those of a full run.
TAG ?= all
# The major version of CUDA that `make test-gpu` and `make bench-gpu` install CuPy for.
CUDA ?= 13
# What `make vdb` installs OpenVDB with: micromamba, mamba or conda.
CONDA ?= micromamba

OLDEST_NUMBA := $(shell sed -n 's/.*"numba>=\([0-9.]*\).*/\1/p' pyproject.toml)
RESULTS := .benchmarks
PEERS := taichi==1.7.4 quadrants warp-lang scikit-image
BENCH := .venv-bench/bin/python -m pytest -rs --scale=$(SCALE) --benchmark-columns=median,min,max,rounds

.PHONY: demo test test-gpu lint oldest petsc vdb bench bench-gpu bench-report

demo: .venv/.plot
	.venv/bin/python examples/surface.py

test: .venv/.dev
	.venv/bin/python -m pytest -n auto $(ARGS)

# A worker whose kernel hangs or strays is replaced, so only that test fails.
test-gpu: .venv/.dev .venv/.cuda$(CUDA)
	.venv/bin/python -m pytest --arch=cuda -n 12 $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy -p sparsefield
	.venv/bin/lint-imports --no-cache

# The compiler's and njit's tests, on the oldest Numba that pyproject.toml allows.
oldest: .venv-oldest/.ready
	.venv-oldest/bin/python -m pytest -n auto tests/numba_ext $(ARGS)

.venv-oldest/.ready: .venv-oldest/pyvenv.cfg pyproject.toml
	SPARSEFIELD_PRECOMPILE=none $(@D)/bin/python -m pip install --quiet --editable . "numba==$(OLDEST_NUMBA).*" \
	  pytest-xdist hypothesis "cuda-toolkit[nvvm,nvcc]==13.*; sys_platform == 'linux'" cuda-pathfinder
	touch $@

petsc:
	examples/petsc/run.sh

vdb: .venv-vdb/.ready
	.venv-vdb/bin/python -c "import openvdb"
	.venv-vdb/bin/python -m pytest tests/tools/test_volumes.py

.venv-vdb/.ready: pyproject.toml
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge python=3.12 pip openvdb
	SPARSEFIELD_PRECOMPILE=none $(@D)/bin/python -m pip install --quiet --editable . pytest hypothesis
	touch $@

# One library's failure does not stop the others. Status 5 means that ARGS left a library no case.
bench: .venv-bench/.peers | $(RESULTS)
	@status=0; for library in $(LIBRARIES); do \
	  $(BENCH) benchmarks -m "not gpu" --library=$$library \
	    --benchmark-json=$(RESULTS)/$$library-x$(SCALE)-$(TAG).json $(ARGS) || [ $$? = 5 ] || status=1; \
	done; exit $$status

bench-gpu: .venv-bench/.bench $(if $(shell command -v nvidia-smi),.venv-bench/.cuda$(CUDA)) | $(RESULTS)
	$(BENCH) benchmarks/test_gpu.py --benchmark-json=$(RESULTS)/gpu-x$(SCALE)-$(TAG).json $(ARGS)

bench-report: .venv-bench/.bench
	.venv-bench/bin/python -m benchmarks.report $(RESULTS)/*.json

$(RESULTS):
	mkdir -p $@

.venv/pyvenv.cfg .venv-bench/pyvenv.cfg .venv-oldest/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

# The routines are compiled last, since pip would install Numba a second time only to do that.
define install
SPARSEFIELD_PRECOMPILE=none $(@D)/bin/python -m pip install --quiet --editable ".[$(@F:.%=%)]"
$(@D)/bin/python -m compileall -q sparsefield linalg numba_ext
$(@D)/bin/python -m sparsefield.building
touch $@
endef

# Each stamp records that an environment holds the project with the extra of that name.
.venv/.plot .venv/.dev .venv/.cuda$(CUDA): .venv/pyvenv.cfg pyproject.toml
	$(install)

.venv-bench/.bench .venv-bench/.cuda$(CUDA): .venv-bench/pyvenv.cfg pyproject.toml
	$(install)

# A peer with no wheel for this platform is left out, and its cases are skipped.
.venv-bench/.peers: .venv-bench/.bench
	for peer in $(PEERS); do $(@D)/bin/python -m pip install --quiet $$peer || echo "left out: $$peer"; done
	touch $@
