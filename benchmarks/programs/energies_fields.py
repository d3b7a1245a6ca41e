"""The 12 x 12 Hessians of neo-Hookean tetrahedra, derived by hand and by `sf.ad.hessian`."""

import sparsefield as sf

MU, LAMBDA = 3.0, 7.0


@sf.func
def deformation(x, rest):
    """`rest` is the inverse of the matrix of the edges at rest."""
    return sf.Matrix([[x[3 * k + 3 + d] - x[d] for k in range(3)] for d in range(3)]) @ rest


@sf.func
def energy(x, rest):
    F = deformation(x, rest)
    swelling = sf.log(F.determinant())
    return MU / 2 * (F.norm_sqr() - 3) - MU * swelling + LAMBDA / 2 * swelling**2


@sf.func
def by_hand(x, rest):
    """Block (a, b) is mu (g_a . g_b) I + lambda h_a h_b' + (mu - lambda log J) h_b h_a', with h = F^-T g.

    Only one triangle is computed.
    """
    F = deformation(x, rest)
    g = sf.Matrix.rows([-(rest[0, :] + rest[1, :] + rest[2, :]), rest[0, :], rest[1, :], rest[2, :]])
    h = g @ F.inverse()
    shear, bulk, twist = (MU * g) @ g.transpose(), LAMBDA * h, (MU - LAMBDA * sf.log(F.determinant())) * h
    H = sf.Matrix.zero(float, 12, 12)
    for a, i, b, j in sf.static(sf.ndrange(4, 3, 4, 3)):
        if sf.static(3 * a + i <= 3 * b + j):
            entry = bulk[a, i] * h[b, j] + twist[b, i] * h[a, j]
            if sf.static(i == j):
                entry += shear[a, b]
            H[3 * a + i, 3 * b + j] = entry
            H[3 * b + j, 3 * a + i] = entry
    return H


derived = sf.ad.hessian(energy)


@sf.kernel
def fill(hessian: sf.template(), x: sf.template(), rest: sf.template(), out: sf.template()):
    for e in x:
        out[e] = hessian(x[e], rest[e])


@sf.kernel
def project(matrices: sf.template(), out: sf.template()):
    for e in matrices:
        out[e] = sf.make_spd(matrices[e])
