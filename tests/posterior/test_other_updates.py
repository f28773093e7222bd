"""Updates by reweighting and by refitting, against closed forms and against one fit on all the rows."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx

from platelet import fit, models
from platelet.errors import NotApplicableError
from tests.posterior.closed_forms import FLIPS, TABLE, Y, assert_same_fit, by_group
from tests.storage.user_models import QUICK, ROWS, grouped, normal_mean, reloaded


def trend(y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("days", len(y)) as day:
        pyro.sample("obs", dist.Normal(slope * day, 1.0), obs=y)


def autoregression(y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("days", len(y) - 1):
        pyro.sample("obs", dist.Normal(slope * y[:-1], 2.0), obs=y[1:])


def tempered(y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("days", len(y)):
        pyro.sample("obs", dist.Normal(slope, len(y) ** 0.5), obs=y)


def looped(y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    for day in pyro.plate("days", len(y)):
        pyro.sample(f"obs_{day}", dist.Normal(slope if day % 2 else -slope, 1.0), obs=y[day])


def change_point(y):
    when = pyro.sample("when", dist.Categorical(torch.ones(len(y))))
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("days", len(y)) as day:
        pyro.sample("obs", dist.Normal(slope * (day >= when), 1.0), obs=y)


@pytest.mark.parametrize("model", [trend, autoregression, looped, change_point])
def test_rows_that_are_not_interchangeable_are_refitted(model, tmp_path):
    first, whole = fit(model, {"y": Y[:6]}), fit(model, {"y": Y})
    posterior = first.update({"y": Y[6:9]}).update({"y": Y[9:]})
    assert posterior.mean("slope") == approx(whole.mean("slope"))
    assert posterior.log_evidence == approx(whole.log_evidence)
    with pytest.raises(NotApplicableError, match="needs the training rows"):
        reloaded(first, tmp_path).update({"y": Y[6:]})


def test_the_number_of_rows_as_a_number_keeps_its_training_value():
    posterior = fit(tempered, {"y": Y[:6]}).update({"y": Y[6:]})
    assert posterior.mean("slope") == approx(Y.sum() / 6 / (1 + 12 / 6))


def test_two_plates_of_rows():
    def trial(control, treated):
        for name, outcomes in {"control": control, "treated": treated}.items():
            rate = pyro.sample(f"rate_{name}", dist.Beta(1.0, 1.0))
            with pyro.plate(f"{name}_arm", len(outcomes)):
                pyro.sample(f"obs_{name}", dist.Bernoulli(rate), obs=outcomes)

    posterior = fit(trial, {"control": [0, 0, 1], "treated": [1, 1]}).update({"control": [0], "treated": [1, 0, 1]})
    posterior = posterior.update({"treated": [1]})
    assert (posterior.mean("rate_control"), posterior.mean("rate_treated")) == approx((2 / 6, 6 / 8))


@pytest.mark.parametrize(("method", "keeps_rows"), [("mcmc", True), ("mcmc", False), ("svi", True)])
def test_reweighting_matches_the_closed_form(method, keeps_rows, tmp_path):
    posterior = fit(normal_mean, {"y": Y[:9] / 2}, method=method)
    for value in Y[9:] / 2:
        posterior = (posterior if keeps_rows else reloaded(posterior, tmp_path)).update({"y": [value]})
    assert "refitted" not in posterior.diagnostics and posterior.n_rows == 12
    effective = posterior.diagnostics.get("ess_bulk", 4000 * posterior.diagnostics["effective_share"])
    sd = 13**-0.5
    assert posterior.mean("mean") == approx(Y.sum() / 2 / 13, abs=4 * sd / effective**0.5)
    assert posterior.sd("mean") == approx(sd, abs=4 * sd / effective**0.5)


def test_reweighting_a_time_series_conditions_on_the_last_old_row():
    posterior = fit(autoregression, {"y": Y[:10]}, method="mcmc").update({"y": Y[10:]})
    whole = fit(autoregression, {"y": Y})
    assert "refitted" not in posterior.diagnostics
    error = whole.sd("slope") / posterior.diagnostics["ess_bulk"] ** 0.5
    assert posterior.mean("slope") == approx(whole.mean("slope"), abs=4 * error)


def test_degenerate_weights_bring_a_refit(tmp_path):
    first, surprise = fit(normal_mean, {"y": Y}, method="mcmc"), {"y": np.full(12, 5.0)}
    posterior = first.update(surprise)
    assert "draws effective" in posterior.diagnostics["refitted"] and posterior.method == "mcmc"
    assert posterior.mean("mean") == approx((Y.sum() + 60) / 25, abs=4 * 0.2 / posterior.diagnostics["ess_bulk"] ** 0.5)
    with pytest.raises(NotApplicableError, match=r"draws effective.*needs the training rows"):
        reloaded(first, tmp_path).update(surprise)


def test_many_small_steps_add_up_to_a_refit():
    posterior, reasons = fit(normal_mean, {"y": np.zeros(20)}, method="mcmc", **QUICK), []
    for _ in range(8):
        posterior = posterior.update({"y": [2.0]})
        reasons.append("effective_share" not in posterior.diagnostics)
    assert not reasons[0] and any(reasons)


def test_a_new_group_gets_its_own_level():
    rows = ROWS.sort_values("group", ascending=False)
    old, new = rows[rows.group != "east"], rows[rows.group == "east"]
    posterior = fit(grouped, old, **QUICK).update(new)
    assert (posterior.draws("level") == fit(grouped, rows, **QUICK).draws("level")).all()
    closed = fit(by_group, old).update(new)
    assert_same_fit(closed, fit(by_group, rows), rows)


def test_point_estimates_with_no_closed_form_are_refitted():
    model, options = models.latent_classes(TABLE, 2), {"estimate": "map", "restarts": 2}
    posterior = fit(model, TABLE[:8], **options).update(TABLE[8:].assign(count=1), weights="count")
    assert posterior.log_likelihood == approx(fit(model, TABLE, **options).log_likelihood)


def test_a_row_that_leaves_the_closed_form():
    model, unlabelled = models.naive_bayes(TABLE, "kind"), TABLE.assign(kind=TABLE.kind.where(np.arange(12) < 10))
    first = fit(model, TABLE[:8], estimate="map")
    posterior = first.update(unlabelled[8:])
    assert posterior.method == "em"
    assert posterior.log_likelihood == approx(fit(model, unlabelled, estimate="map").log_likelihood)
    with pytest.raises(NotApplicableError, match="'kind' is not always observed"):
        first.update(TABLE[8:10]).update(unlabelled[10:])


def test_labels_and_codes_may_be_mixed_between_pieces():
    first = fit(models.coin(), {"flip": ["heads", "heads"]}, estimate="map", method="optimize")
    assert first.update({"flip": FLIPS}).mean("theta") == approx(12 / 16, abs=1e-6)
