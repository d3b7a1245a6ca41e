"""`random` and `numpy.random` draw anew in a kernel, from the right distribution."""

import random

import numpy as np
import pytest
from scipy import stats

import sparsefield as sf

pytestmark = pytest.mark.filterwarnings("error::sparsefield.CompileWarning")
R = np.random
# Each draw, and the distribution that it must have.
REALS = [
    (random.random, (), stats.uniform()),
    (random.uniform, (2, 5), stats.uniform(2, 3)),
    (random.gauss, (1, 2), stats.norm(1, 2)),
    (random.lognormvariate, (0, 0.5), stats.lognorm(0.5)),
    (random.expovariate, (4,), stats.expon(0, 0.25)),
    (random.gammavariate, (0.4, 2), stats.gamma(0.4, 0, 2)),
    (random.betavariate, (2, 5), stats.beta(2, 5)),
    (random.paretovariate, (3,), stats.pareto(3)),
    (random.weibullvariate, (2, 3), stats.weibull_min(3, 0, 2)),
    (random.triangular, (1, 5, 2), stats.triang(0.25, 1, 4)),
    (random.vonmisesvariate, (np.pi, 2), stats.vonmises(2, np.pi)),
    (R.rand, (), stats.uniform()),
    (R.randn, (), stats.norm()),
    (R.exponential, (3,), stats.expon(0, 3)),
    (R.chisquare, (5,), stats.chi2(5)),
    (R.f, (4, 9), stats.f(4, 9)),
    (R.standard_t, (3,), stats.t(3)),
    (R.standard_cauchy, (), stats.cauchy()),
    (R.gumbel, (1, 2), stats.gumbel_r(1, 2)),
    (R.laplace, (1, 2), stats.laplace(1, 2)),
    (R.logistic, (1, 2), stats.logistic(1, 2)),
    (R.pareto, (3,), stats.lomax(3)),
    (R.power, (3,), stats.powerlaw(3)),
    (R.rayleigh, (2,), stats.rayleigh(0, 2)),
    (R.weibull, (2,), stats.weibull_min(2)),
    (R.triangular, (1, 2, 5), stats.triang(0.25, 1, 4)),
]
WHOLES = [
    (random.randint, (-1, 2), {-1, 0, 1, 2}),
    (random.randrange, (9, 0, -4), {9, 5, 1}),
    (random.randrange, (2**40, 2**40 + 2), {2**40, 2**40 + 1}),
    (random.getrandbits, (2,), {0, 1, 2, 3}),
    (random.choice, ([4, 8],), {4, 8}),
    (R.randint, (3,), {0, 1, 2}),
    (R.choice, (np.array([5, 7]),), {5, 7}),
]


def samples(cases, count):
    @sf.jit
    def run(out):
        for i in range(out.shape[1]):
            for k in sf.static(range(len(cases))):
                out[k, i] = cases[k][0](*cases[k][1])

    run(out := np.zeros((len(cases), count)))
    return out


@pytest.mark.cpu_only
def test_reals_follow_their_distributions():
    for (draw, _, expected), found in zip(REALS, samples(REALS, 2000), strict=True):
        assert stats.kstest(found, expected.cdf).pvalue > 1e-4, draw


def test_integers_take_each_value_and_no_other():
    assert [set(found) for found in samples(WHOLES, 100)] == [case[2] for case in WHOLES]


def test_draws_follow_the_seed_and_differ_between_calls(init):
    @sf.jit
    def run(n: int):
        return random.random(), random.randrange(n)

    first, second = run(10**6), run(10**6)
    init()
    assert run(10**6) == first != second
    with pytest.raises(ValueError, match="not empty"):
        run(0)
        sf.sync()


@pytest.mark.cpu_only
def test_numba_draws_the_rest_anew():
    assert len(set(samples([(R.poisson, (50.0,))], 100)[0])) > 5


@pytest.mark.parametrize(
    "call", [(random.seed, 1), (R.seed, 1), (random.shuffle, [1, 2]), (R.default_rng(0).normal,)]
)
def test_what_cannot_be_drawn_anew_is_refused(call):
    with pytest.raises(sf.CompileError, match="sf.init|sf.random"):
        samples([(call[0], call[1:])], 1)


def test_static_draws_once():
    @sf.jit
    def run():
        return sf.static(random.random())

    assert run() == run()
