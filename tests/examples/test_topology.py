import numpy as np
from numpy.testing import assert_allclose

import sparsefield as sf


def test_a_solid_beam_bends_as_theory_says_and_the_gradient_obeys_scaling(example, init):
    init(default_fp=sf.f64)
    beam = example.Cantilever(64, 8)
    beam.design.fill(1)
    compliance = beam.evaluate()
    # Timoshenko's beam: bending, and shear with a factor of 5/6.
    assert_allclose(compliance, 4 * 8**3 + 8 * 2 * (1 + example.POISSON) * 6 / 5, rtol=0.02)
    # Stiffness goes as the cube of the density, so compliance goes as its inverse.
    assert_allclose(beam.design.grad.to_numpy().sum(), -3 * compliance, rtol=1e-5)


def test_the_compliance_falls_to_a_fraction_with_the_same_material(example, init):
    init(default_fp=sf.f64)
    beam, history = example.optimise(32, 16, 40)
    assert history[-1] < 0.22 * history[0]
    assert np.ptp(history[-5:]) < 0.01 * history[-1]
    assert_allclose(beam.design.to_numpy().mean(), example.SHARE, rtol=1e-4)


def test_it_saves_a_picture(example, picture):
    example.main(picture, 32, 16, 10)
    assert picture.exists()
