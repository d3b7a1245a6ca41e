// The jobs of test_level_sets.py in OpenVDB, on all cores. After `make vdb`, with P=.venv-vdb:
//   micromamba install -p $P -c conda-forge tbb-devel libboost-headers
//   g++ -O3 -march=native -std=c++17 benchmarks/programs/level_sets_openvdb.cpp -I$P/include -L$P/lib \
//       -Wl,-rpath,$P/lib -lopenvdb -ltbb -o level_sets && ./level_sets

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

#include <openvdb/openvdb.h>
#include <openvdb/tools/Interpolation.h>
#include <openvdb/tools/LevelSetSphere.h>
#include <openvdb/tools/Morphology.h>
#include <openvdb/tools/VolumeToMesh.h>
#include <tbb/parallel_for.h>

using namespace openvdb;

template <class Before, class Step> void measure(const char* name, Before before, Step step) {
    std::vector<double> times;
    for (int round = 0; round < 7; round++) {
        before();
        auto start = std::chrono::steady_clock::now();
        step();
        times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    std::printf("%-16s %8.2f ms\n", name, 1e3 * times[3]);
}

int main() {
    initialize();
    auto band = tools::createLevelSetSphere<FloatGrid>(200, Vec3f(256), 1, 3);
    FloatGrid::Ptr grown;
    measure("dilate", [&] { grown = band->deepCopy(); }, [&] {
        tools::dilateActiveValues(grown->tree(), 1, tools::NN_FACE_EDGE_VERTEX, tools::IGNORE_TILES);
    });
    std::printf("%lu cells became %lu\n", band->activeVoxelCount(), grown->activeVoxelCount());

    std::mt19937 random;
    std::uniform_real_distribution<float> jitter(-0.25, 0.25);
    std::vector<Vec3f> points;
    for (auto cell = band->cbeginValueOn(); cell; ++cell)
        if (std::abs(*cell) < 1)
            points.push_back(cell.getCoord().asVec3s() + Vec3f(jitter(random), jitter(random), jitter(random)));
    std::vector<float> out(points.size());
    auto sample = [&] {
        tbb::parallel_for(tbb::blocked_range<size_t>(0, points.size()), [&](const auto& range) {
            auto cells = band->getConstUnsafeAccessor();
            for (size_t n = range.begin(); n < range.end(); n++)
                out[n] = tools::BoxSampler::sample(cells, Vec3R(points[n]));
        });
    };
    measure("sample sorted", [] {}, sample);
    std::shuffle(points.begin(), points.end(), random);
    measure("sample shuffled", [] {}, sample);

    std::vector<Vec3s> vertices;
    std::vector<Vec4I> quads;
    measure("mesh", [] {}, [&] { tools::volumeToMesh(*band, vertices, quads); });
    std::printf("%zu points, %zu vertices\n", points.size(), vertices.size());
}
