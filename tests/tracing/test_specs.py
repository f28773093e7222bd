"""A spec makes the distribution that the model wrote, from plain data and for any number of rows."""

import pickle

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.distributions import transforms as T
from torch.testing import assert_close

from platelet import explain
from platelet.errors import ModelError
from platelet.tracing import isolated

ROWS = 5
SCALES = torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64)


def normal(u):
    return dist.Normal(u, 1.5)


def vectors(u):
    return dist.Normal(u[..., None] * SCALES, SCALES).to_event(1)


def through(base, *steps):
    return lambda u: dist.TransformedDistribution(base(u), [step(u) for step in steps])


def mixture(components):
    return lambda u: dist.MixtureSameFamily(dist.Categorical(logits=u[..., None] * SCALES), components(u))


def hidden_markov(u):
    return dist.DiscreteHMM(u[..., None] * SCALES, SCALES * SCALES[:, None], dist.Normal(SCALES, 1.0), duration=4)


# Each is given a number for each row.
PORTABLE = {
    "expanded event": lambda u: dist.Dirichlet(u.exp()[..., None].expand(*u.shape, 3)),
    "exp": through(normal, lambda u: T.ExpTransform()),
    "affine": through(lambda u: normal(0.0), lambda u: T.AffineTransform(u, 2.0), lambda u: T.SigmoidTransform()),
    "affine vectors": through(vectors, lambda u: T.AffineTransform(u[..., None], SCALES, event_dim=1)),
    "simplex": through(vectors, lambda u: T.StickBreakingTransform()),
    "inverse": through(lambda u: dist.Gamma(u.exp(), 1.0), lambda u: T.PowerTransform(u.exp()).inv),
    "composed": through(normal, lambda u: torch.distributions.biject_to(constraints.interval(u - 9, u + 9))),
    "identity": through(normal, lambda u: T.identity_transform),
    "cdf": through(normal, lambda u: T.CumulativeDistributionTransform(dist.Cauchy(u, 2.0))),
    "ordered": through(vectors, lambda u: T.OrderedTransform()),
    "permuted": through(vectors, lambda u: T.Permute(torch.tensor([2, 0, 1]))),
    "reshaped": through(vectors, lambda u: T.ReshapeTransform((3,), (3, 1)), lambda u: T.AffineTransform(SCALES[0], 2)),
    "joined": through(vectors, lambda u: T.CatTransform([T.ExpTransform(), T.AffineTransform(1, 2)], -1, [1, 2])),
    "expanded base": through(lambda u: dist.SoftLaplace(0.0, 1.0).expand([3]).to_event(1), lambda u: T.ExpTransform()),
    "mixture": mixture(lambda u: dist.Normal(SCALES, 1.0)),
    "mixture by row": mixture(lambda u: dist.Poisson(u.exp()[..., None] * SCALES)),
    "mixture of vectors": mixture(lambda u: dist.MultivariateNormal(SCALES.diag(), SCALES.diag())),
    "mixture of expanded": mixture(lambda u: dist.Normal(u[..., None, None], 1.0).expand([*u.shape, 3, 2]).to_event(1)),
    "mixture of masked": mixture(lambda u: dist.Normal(SCALES, 1.0).mask(SCALES > 0.7)),
    "masked mixture": lambda u: dist.MaskedMixture(u > 0, normal(u), dist.Cauchy(0.0, 1.0)),
    "zero-inflated": lambda u: dist.ZeroInflatedDistribution(dist.Geometric(u.sigmoid()), gate=SCALES[2]),
    "zero-inflated Poisson": lambda u: dist.ZeroInflatedPoisson(u.exp(), gate_logits=u),
    "zero-inflated counts": lambda u: dist.ZeroInflatedNegativeBinomial(torch.tensor(3), logits=u, gate=u.sigmoid()),
    "folded": lambda u: dist.FoldedDistribution(dist.StudentT(3.0, u, 1.0)),
    "correlations": lambda u: dist.LKJCholesky(3, u.exp()),
    "logistic normal": lambda u: dist.LogisticNormal(u[..., None] * SCALES, SCALES),
    "relaxed": lambda u: dist.RelaxedBernoulli(SCALES[1], logits=u),
    "relaxed one-hot": lambda u: dist.RelaxedOneHotCategorical(SCALES[1], probs=u.exp()[..., None] + SCALES),
    "continuous Bernoulli": lambda u: dist.ContinuousBernoulli(logits=u),
    "ordered logistic": lambda u: dist.OrderedLogistic(u, SCALES.cumsum(0)),
    "hidden Markov": hidden_markov,
}


class Tilted(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(value) + value


FLOW = T.Householder(3).double()
COPIED = {
    "own class": lambda u: Tilted(u, 1.0),
    "own class inside": through(lambda u: Tilted(u, 1.0), lambda u: T.ExpTransform()),
    "a module": through(vectors, lambda u: FLOW),
}


def read(make):
    """The spec of an observed site, and a function from other values of `u` to its tensors."""

    def model(u, y):
        with pyro.plate("rows", len(u)):
            pyro.sample("obs", make(u), obs=y)

    with isolated():
        u = torch.randn(ROWS)
        y = make(u).expand([ROWS]).sample()
    program = explain(model, {"u": u, "y": y}).program
    return program, program.site("obs"), u, y


@pytest.mark.parametrize("name", [*PORTABLE, *COPIED])
def test_the_density_is_the_models(name):
    make = (PORTABLE | COPIED)[name]
    program, site, u, y = read(make)
    assert site.spec.is_portable == (name in PORTABLE)
    assert len(site.spec.event_dims) == (len(site.spec.nodes) if name in PORTABLE else 0)
    with isolated():
        assert_close(program.at({}).log_prob(site, y), make(u).log_prob(y))


@pytest.mark.parametrize("name", PORTABLE)
def test_rows_can_be_picked_along_the_declared_axes(name):
    program, site, u, y = read(PORTABLE[name])
    spec, picks = site.spec, torch.tensor([[4, 0], [1, 1], [2, 3], [0, 2]])
    if not spec.is_plain:
        assert pickle.loads(pickle.dumps(spec.construction)) == spec.construction
    with isolated():
        tensors = program.at({}).arguments(site)
        assert all(tensor.dim() <= dims + 1 for tensor, dims in zip(tensors, spec.event_dims, strict=True))
        picked = [t[picks] if t.dim() > dims else t for t, dims in zip(tensors, spec.event_dims, strict=True)]
        built = spec.build(picked).expand(picks.shape)
        assert_close(built.log_prob(y[picks]), PORTABLE[name](u).log_prob(y)[picks])
        assert built.sample().shape == y[picks].shape


def test_branches_of_different_families():
    def model(y):
        is_heavy = pyro.sample("is_heavy", dist.Bernoulli(0.5))
        with pyro.plate("rows", len(y)):
            pyro.sample(
                "obs", dist.FoldedDistribution(dist.Cauchy(1.0, 1.0)) if is_heavy else dist.HalfNormal(2.0), obs=y
            )

    program = explain(model, {"y": SCALES}).program
    site = program.site("obs")
    assert site.spec.is_portable and site.spec.event_dims == (0, 0, 0, 0)
    with isolated():
        for code, expected in enumerate([dist.HalfNormal(2.0), dist.FoldedDistribution(dist.Cauchy(1.0, 1.0))]):
            state = program.at({"is_heavy": torch.tensor(float(code))})
            assert_close(state.log_prob(site, SCALES), expected.log_prob(SCALES))


def test_branches_must_agree_on_what_a_cell_is():
    def model(y):
        is_joint = pyro.sample("is_joint", dist.Bernoulli(0.5))
        joint, apart = dist.MultivariateNormal(SCALES, SCALES.diag()), dist.Normal(SCALES, 1.0).to_event(1)
        pyro.sample("obs", joint if is_joint else apart, obs=y)

    with pytest.raises(ModelError, match="'obs' changes its shape"):
        explain(model, {"y": SCALES})
