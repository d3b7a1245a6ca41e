"""Matrix Market files."""

import gzip

import numpy as np
import pytest
import scipy.sparse as sp

import sparsefield as sf

GENERAL = "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 2\n1 1 1.5\n2 3 -2e+3\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.mtx"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sf.linalg.mmread(tmp_path / name).to_numpy().tolist()

    return read


@pytest.mark.parametrize("name", ["a.mtx", "a.txt", "a.mtx.gz", "a.mtx.bz2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_trip_is_exact(tmp_path, name, dtype, rng):
    dense = (rng.standard_normal((9, 7)) * 10.0 ** rng.integers(-30, 30, (9, 7))).astype(dtype)
    dense[rng.random(dense.shape) < 0.5] = 0
    dense[0, :4] = 1 / 3, np.inf, np.nan, np.finfo(dtype).smallest_subnormal
    sf.linalg.SparseMatrix.from_scipy(sp.csr_array(dense)).mmwrite(str(tmp_path / name))
    np.testing.assert_array_equal(sf.linalg.mmread(tmp_path / name).to_numpy(), dense)
    np.testing.assert_array_equal(sf.linalg.mmread(tmp_path / name, dtype).to_numpy(), dense, strict=True)


def test_an_empty_matrix_round_trips(tmp_path):
    sf.linalg.SparseMatrix(2, 3).mmwrite(tmp_path / "a.mtx")
    assert sf.linalg.mmread(tmp_path / "a.mtx").to_numpy().tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    "content",
    [
        GENERAL,
        GENERAL.replace("\n", "\r\n"),
        GENERAL.replace("\n", "\n\n"),
        GENERAL.replace(" 1", "\t 1").replace("\n", "  \n"),
        GENERAL.replace("1.5", "+1.5").replace("e+3", "E+03").rstrip(),
        "\ufeff" + GENERAL,
        GENERAL.replace("comment", "café").encode("latin-1"),
    ],
)
def test_ways_of_saving_one_matrix(read, content):
    assert read(content) == [[1.5, 0, 0], [0, 0, -2000]]


def test_gzip(read):
    assert read(gzip.compress(GENERAL.encode()), "a.mtx.gz") == [[1.5, 0, 0], [0, 0, -2000]]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate real symmetric", "2 2 2\n1 1 1\n2 1 .5", [[1, 0.5], [0.5, 0]]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate pattern symmetric", "2 2 1\n2 1", [[0, 1], [1, 0]]),
        ("coordinate integer general", "1 2 2\n1 2 -7\n1 2 3", [[0, -4]]),
        ("array real general", "2 2\n1\n2\n0\n4", [[1, 0], [2, 4]]),
        ("array real symmetric", "2 2\n1\n2\n4", [[1, 2], [2, 4]]),
        ("array real skew-symmetric", "2 2\n3", [[0, -3], [3, 0]]),
        ("array real skew-symmetric", "1 1", [[0]]),
        ("array real general", "0 3", []),
        ("array real general", "2 0", [[], []]),
    ],
)
def test_kinds_of_file(read, kind, body, expected):
    assert read(f"%%MatrixMarket matrix {kind}\n{body}\n") == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("real", "complex", "complex"),
        ("%%MatrixMarket", "", "banner"),
        ("matrix co", "matrix\xa0co", "line 1 is .*xa0"),
        ("1.5", "1,5", "line 4 is '1 1 1,5'"),
        ("-2e+3", "-2D+3", "line 5"),
        ("1.5", "1 500", "line 4"),
        ("1 1 1.5", "1 1", "line 4"),
        ("real", "integer", "one integer value"),
        ("2 3 2", "2 3 3", "line 3 promises 3.*truncated"),
        ("2 3 2", "2 3 1", "line 5 is one too many"),
        ("2 3 2", "2 3 9999999999999", "truncated"),
        ("2 3 2", "2 3", "line 3 is '2 3'"),
        ("2 3 2", "2 9999999999 2", "line 3.*limit"),
        ("general", "symmetric", "line 3.*square"),
        ("general", "lower", "line 1 has 'lower'"),
        (GENERAL, "%%MatrixMarket matrix array real symmetric\n3 3\n4\n1\n2\n5\n", "line 2 promises 6"),
        (GENERAL, "%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 2\n2 1 1\n\n2 2 1", "line 5"),
        ("1 1 1.5", "0 1 1.5", "Line 4.*out of bounds"),
        (GENERAL, "", "banner"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(read, old, new, cause):
    with pytest.raises(ValueError, match=f"a.mtx.*{cause}"):
        read(GENERAL.replace(old, new))


def test_a_symmetric_file_with_both_triangles_is_not_doubled(read):
    with pytest.raises(ValueError, match="line 4.*keep one triangle"):
        read("%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n2 1 5\n1 2 5\n")


def test_a_cut_archive_is_named(read):
    with pytest.raises(ValueError, match="a.mtx.gz.*ended before"):
        read(gzip.compress(GENERAL.encode())[:-12], "a.mtx.gz")
