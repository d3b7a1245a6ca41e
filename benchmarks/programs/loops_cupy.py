"""The tuned loop form in CUDA C, as a `RawKernel`."""

import cupy

SOURCE = """
extern "C" __global__ void by_hand(const float *v, const float *d, float *out, int rows, int columns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    float factor = v[i], partial = 0;
    for (int j = 0; j < columns; j++) partial += factor * d[j];
    out[i] = partial;
}
"""
THREADS = 128


def prepare(form: str, v: cupy.ndarray, d: cupy.ndarray, out: cupy.ndarray) -> tuple:
    kernel, blocks = cupy.RawKernel(SOURCE, form), -(-len(v) // THREADS)
    arguments = v, d, out, cupy.int32(len(v)), cupy.int32(len(d))
    return lambda: kernel((blocks,), (THREADS,), arguments), out.get
