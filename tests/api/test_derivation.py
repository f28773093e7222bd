"""Closed forms as they are printed and worked out. The expected numbers are the textbook's."""

import pickle
import shutil
import subprocess

import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import PlateletError, fit
from platelet.models import candy, coin
from tests.posterior.closed_forms import CASES

FLIPS = {"flip": [1] * 9 + [0] * 11}


def gauge(y):
    mu = pyro.sample("mu", dist.Normal(1.0, 2.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mu, 0.5), obs=y)


def test_a_closed_form_prints_its_arguments():
    closed = fit(coin(), FLIPS).distribution("theta")
    assert isinstance(closed, dist.Beta)
    assert str(closed) == str(pickle.loads(pickle.dumps(closed))) == "Beta(11, 13)"


def test_a_fit_with_no_parameters_prints_its_hidden_states():
    def umbrella(seen):
        probs = torch.tensor([0.5, 0.5])
        for t in pyro.markov(range(len(seen))):
            rain = pyro.sample(f"rain_{t}", dist.Categorical(probs))
            pyro.sample(f"u_{t}", dist.Bernoulli(torch.tensor([0.2, 0.9])[rain]), obs=seen[t])
            probs = torch.tensor([[0.7, 0.3], [0.3, 0.7]])[rain]

    assert "P(rain_1 = 1) 0.8834" in repr(fit(umbrella, {"seen": [1.0, 1.0]}))


@pytest.mark.parametrize("estimate", ["bayes", "ml"])
def test_the_coin(estimate):
    text = fit(coin(), FLIPS, estimate=estimate).derivation()
    for step in ("θ ~ Beta(2, 2)", "N₁ = 9,  N₀ = 11", "Beta(2 + 9, 2 + 11) = Beta(11, 13)", "θ = 9 / 20 = 0.45"):
        assert step in text
    assert [line.rpartition(" ")[2] for line in text.splitlines()[-3:]] == ["0.45", "0.4545", "0.4583"]


def test_an_updated_fit_counts_all_its_rows():
    assert "Beta(2 + 11, 2 + 11) = Beta(13, 13)" in fit(coin(), FLIPS).update({"flip": [1, 1]}).derivation()


def test_a_normal_mean():
    text = fit(gauge, {"y": [2.0, 4.0]}).derivation()
    assert "N = 2,  ȳ = 3,  σ² = 0.25" in text
    assert "(0.25 · 1 + 8 · 3) / 8.25 = 2.939" in text
    assert f"Normal(2.939, {(0.25 + 1 / 8.25) ** 0.5:.4g})" in text


def test_hypotheses():
    text = fit(candy(), {"flavor": ["lime"]}).derivation()
    assert "P(data | bag) = [0, 0.25, 0.5, 0.75, 1]" in text
    assert "= [0, 0.1, 0.4, 0.3, 0.2]" in text
    assert text.endswith("P(flavor = lime) = 0.65")


def test_an_estimate_that_does_not_exist_is_said_not_to():
    assert "ML          undefined" in fit(coin(), {"flip": []}).derivation()


def test_an_estimate_that_is_exact_alone_gets_advice_that_applies():
    def flips(theta):
        def model(y):
            p = theta()
            with pyro.plate("rows", len(y)):
                pyro.sample("obs", dist.Bernoulli(p), obs=y)

        return fit(model, {"y": [1, 0, 1]}, estimate="ml")

    with pytest.raises(PlateletError, match=r"estimate is exact.*prior of 'p' is not conjugate\.$"):
        flips(lambda: pyro.sample("p", dist.Kumaraswamy(2.0, 2.0))).derivation()
    with pytest.raises(PlateletError, match=r"'p' is a pyro\.param.*conjugate prior instead\.$"):
        flips(lambda: pyro.param("p", torch.tensor(0.5), constraint=dist.constraints.unit_interval)).derivation()


def test_a_scale_weighs_the_rows_and_not_the_prediction():
    def model(y):
        p = pyro.sample("p", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", len(y)), pyro.poutine.scale(scale=2.0):
            pyro.sample("obs", dist.Bernoulli(p), obs=y)

    assert fit(model, {"y": [1, 0, 1]}).derivation().endswith(f"P(obs = 1) = {(1 + 4) / (2 + 6)}")


def test_what_has_no_derivation_is_refused():
    def model(y):
        pyro.sample("obs", dist.Normal(pyro.sample("mu", dist.Laplace(0.0, 1.0)), 1.0), obs=y)

    with pytest.raises(PlateletError, match="Only a closed form"):
        fit(model, {"y": 1.0}, estimate="map").derivation()
    with pytest.raises(PlateletError, match="no format 'html'"):
        fit(coin(), FLIPS).derivation("html")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is absent")
def test_every_closed_form_compiles_and_names_stay_text(tmp_path):
    def odd(n):
        share = pyro.sample(r"\oops{%}_&", dist.Dirichlet(torch.ones(3)))
        with pyro.plate("rows", n):
            pyro.sample("$x", dist.Categorical(share), infer={"states": ["#}", "é~^", "雨"]})

    cases = [*CASES.values(), (odd, {"$x": ["#}", "雨"]})]
    derivations = [fit(model, data).derivation("latex") for model, data in cases]
    assert all(step in each for each in derivations for step in ("{Posterior}", "{ML}", "{MAP}", "{Bayes}"))
    body = "\n".join([r"\documentclass{article}\usepackage{amsmath}\begin{document}", *derivations, r"\end{document}"])
    (tmp_path / "all.tex").write_text(body, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]


def test_a_variance_has_the_symbol_of_the_diagram():
    def model(y):
        variance = pyro.sample("sigma2", dist.InverseGamma(3.0, 2.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(0.0, variance.sqrt()), obs=y)

    text = fit(model, {"y": [1.0, -3.0]}).derivation()
    assert "σ² | data ~ InverseGamma(3 + N / 2, 2 + R / 2) = InverseGamma(4, 7)" in text


def test_a_printed_closed_form_is_still_a_conjugate_prior():
    earlier = fit(coin(), FLIPS).distribution("theta")

    def later(n):
        theta = pyro.sample("theta", earlier)
        with pyro.plate("flips", n):
            pyro.sample("flip", dist.Bernoulli(theta))

    assert str(fit(later, {"flip": [1]}).distribution("theta")) == "Beta(12, 13)"


def calls(y):
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Poisson(rate), obs=y)


def normal_gamma(y):
    tau = pyro.sample("tau", dist.Gamma(2.0, 3.0))
    mu = pyro.sample("mu", dist.Normal(1.0, (4 * tau) ** -0.5))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mu, tau**-0.5), obs=y)


@pytest.mark.parametrize("estimate", ["ml", "map", "bayes"])
@pytest.mark.parametrize(
    ("model", "key", "values", "steps"),
    [
        (coin(2, 5), "flip", [1, 0, 1, 1], ["= Beta(5, 6)", "ML          P(flip = tails) = 0.25,"]),
        (calls, "y", [1, 2, 5, 3], ["= Gamma(13, 4.5)", "= 11 / 4 = 2.75", "= (13 − 1) / 4.5 = 2.667"]),
        (normal_gamma, "y", [1.0, 2.0, 5.0, 3.0], ["= Gamma(4, 10.44)", "ML          τ = 0.4571"]),  # 4 / 8.75
    ],
)
def test_each_estimate_has_its_own_priors_once_the_rows_are_gone(model, key, values, steps, estimate):
    text = fit(model, {key: values[:2]}, estimate=estimate).update({key: values[2:]}).derivation()
    assert [step for step in steps if step not in text] == []


def test_a_prior_that_ml_ignored_must_still_be_conjugate():
    def model(y):
        rate = pyro.sample("rate", dist.LogNormal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Poisson(rate), obs=y)

    with pytest.raises(PlateletError, match="Only a closed form"):
        fit(model, {"y": [1, 2]}, estimate="ml").update({"y": [4]}).derivation()
