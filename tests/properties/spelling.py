"""Write a model as Python source, in any of its equivalent spellings.

The first spelling in every list is the plain one, which the oracle runs. It marks each summary of the training rows
as `<<x.mean()>>`, so that the oracle can keep it fixed.
"""

import hashlib
import linecache
import re
import sys
import types
from dataclasses import dataclass

from tests.properties.grammar import KINDS_OF_FLOWER, pick

SUMMARY = re.compile("<<(.+?)>>")
IMPORTS = """\
import math
import statistics

import numpy as np
import pyro
import pyro.distributions as dist
import torch

"""

COVARIATES = {
    "raw": ["x"],
    "centred": [
        "x - <<x.mean()>>",
        "x - torch.mean(x)",
        "x - x.mean().item()",
        "x - x.sum() / len(x)",
        "x - np.mean(x.numpy())",
        "x - sum(x.tolist()) / len(x)",
    ],
    "standardised": [
        "(x - <<x.mean()>>) / <<x.std()>>",
        "(x - x.mean(0)) / x.var(0).sqrt()",
        "(x - float(x.mean())) / float(x.std())",
        "(x - np.asarray(x).mean()) / np.asarray(x).std(ddof=1)",
        "(x - statistics.mean(x.tolist())) / statistics.stdev(x.tolist())",
    ],
    "origin": ["x - <<x[0]>>", "x - x[:1]", "x - x[0].item()"],
    "range": ["(x - <<x.min()>>) / <<x.max() - x.min()>>", "(x - min(x)) / (max(x) - min(x))"],
    "median": ["x - <<x.quantile(0.5)>>", "x - np.median(x.numpy())"],
    "log": ["x.log()", "torch.log(x)", "torch.as_tensor(np.log(x.numpy()))"],
    "square": ["(x - <<x.mean()>>) ** 2", "(x - x.mean()).square()"],
    "hinge": ["(x - <<x.quantile(0.4)>>).clamp(min=0)", "torch.relu(x - torch.quantile(x, 0.4))"],
    "above mean": ["(x > <<x.mean()>>).double()", "torch.where(x > x.mean(), 1.0, 0.0)"],
    "share": ["x / <<x.max()>>", "x / x.max().item()", "x / x.abs().amax()"],
}
MATRICES = {
    "raw": ["X"],
    "standardised": ["(X - <<X.mean(0)>>) / <<X.std(0)>>", "(X - X.mean(dim=0, keepdim=True)) / X.std(dim=0)"],
    "unit rows": [
        "X / X.norm(dim=1)[:, None]",
        "X / X.norm(dim=1, keepdim=True)",
        "X / (X**2).sum(-1).sqrt().unsqueeze(-1)",
        "X / torch.linalg.norm(X, dim=-1).reshape(-1, 1)",
    ],
}
POSITIONS = {
    "trend": ["torch.arange({n})", "torch.arange({n}, dtype=torch.float64)", "torch.tensor(np.arange({n}))"],
    "fraction": ["torch.arange({n}) / <<len(x_or_y)>>", "torch.arange({n}).double() / x_or_y.shape[0]"],
    "centred": ["torch.arange({n}) - <<torch.arange(len(x_or_y)).double().mean()>>"],
    "season": ["torch.sin(2 * math.pi * torch.arange({n}) / 5)", "(torch.arange({n}) % 5 * 0.4 * math.pi).sin()"],
    "switch": ["torch.arange({n})"],
}
PREVIOUS = ["torch.cat([torch.zeros(1), {v}[:-1]])", "torch.nn.functional.pad({v}[:-1], (1, 0))"]
LAGS = {
    "target": [text.format(v="y") for text in PREVIOUS],
    "covariate": [text.format(v="x") for text in PREVIOUS],
    "change": ["torch.diff(x, prepend=x[:1])", "torch.cat([torch.zeros(1), x[1:] - x[:-1]])"],
    "running total": ["x.cumsum(0) / 8", "torch.cumsum(x, dim=-1) / 8"],
}
PRODUCTS = ["{} @ beta", "torch.matmul({}, beta)", "({} * beta).sum(-1)", 'torch.einsum("ij,j->i", {}, beta)']
COLUMNS = ["{}[:, None]", "{}.unsqueeze(-1)", "{}.reshape(-1, 1)"]


@dataclass(frozen=True)
class Spelling:
    source: str
    likelihood: str  # "plate", "site", "to_event", "loop", "factor" or "summed factor"
    sizes: tuple  # the integer arguments that the data must hold: "N" for the rows, "J" for the groups
    grows: bool  # whether the number of groups follows the data

    @property
    def has_target(self):
        return "factor" not in self.likelihood

    def function(self):
        """The model, in a module of its own so that it can be pickled and its lines can be quoted."""
        name = "generated_" + hashlib.sha256(self.source.encode()).hexdigest()[:16]
        if name not in sys.modules:
            text, filename = IMPORTS + self.source, f"{name}.py"
            linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
            sys.modules[name] = module = types.ModuleType(name)
            exec(compile(text, filename, "exec"), vars(module))
        return sys.modules[name].model


def spell(model, rng, gaps, needs_target=False):
    """One of the ways in which a user might write the model."""
    writer = _Writer(model, rng, _draw_likelihood(model, rng, gaps, needs_target))
    source = SUMMARY.sub(lambda match: f"({match[1]})" if " - " in match[1] else match[1], writer.source())
    return Spelling(source, writer.likelihood, tuple(writer.sizes), writer.grows)


def spell_plainly(model):
    """The oracle's spelling, and its summaries. It takes their values, and the sizes `N` and `J`, as arguments."""
    source = _Writer(model, None, "plate").source()
    summaries = SUMMARY.findall(source)
    source = SUMMARY.sub(lambda match: f"summaries[{match[1]!r}]", source).replace("model(", "model(summaries, ")
    return Spelling(source, "plate", (), grows=True), summaries


def _draw_likelihood(model, rng, gaps, needs_target):
    if model.panel:
        return pick(rng, {"plate": 3, "to_event": 1})
    odds = {"plate": 80, "loop": 5}
    if model.family != "categorical" and not model.lags_target and model.linear and not gaps:
        odds["to_event"] = 4
    if not (model.lags_target or model.prior_from_target or model.position):
        odds["site"] = 8
    if model.estimate == "map" and not gaps and not needs_target:  # under Bayes a factor would call for MCMC
        odds |= {"factor": 10, "summed factor": 4}
    return pick(rng, odds)


class _Writer:
    def __init__(self, model, rng, likelihood):
        self.model, self.rng, self.likelihood = model, rng, likelihood
        self.lines, self.sizes, self.grows = [], [], False
        self.columns = [name for name in model.columns if name != "y" or likelihood != "site"]
        self.vectors = [name for name in self.columns if name != "trials"]
        counts = [text.format(name) for name in self.vectors for text in ("len({})", "len({})", "{}.shape[0]")]
        arguments = ["N"] if model.second == "sample" else ["n", "N"]  # two samples leave `n` undefined
        self.count = "N" if rng is None else rng.choice(counts if counts and rng.random() < 0.8 else arguments)
        if self.count == "N":
            self.sizes.append("N")
        self.sliced = model.lag == "target sliced"
        self.at = "[i]" if likelihood == "loop" else "[1:]" if self.sliced else ""  # which rows a term is for
        self.unit = " / precision.sqrt()" if model.noise == "precision" else ""  # which makes a prior conjugate

    def choose(self, spellings):
        if self.rng is None or self.rng.random() < 0.35:
            return spellings[0]
        return self.rng.choice(spellings)

    def source(self):
        if self.model.panel:
            self.write_panel()
        else:
            self.write_likelihood(self.regression() if self.model.linear else self.conjugate())
        arguments = self.columns + self.sizes + ["n"] * (self.count == "n")
        arguments += ["sigma"] * (self.model.noise == "argument") + ["controls"] * (self.model.second == "sample")
        if "y" in arguments:
            arguments.remove("y")
            arguments.append(self.choose(["y", "y=None"]))
        return f"\ndef model({', '.join(arguments)}):\n" + "".join(f"    {line}\n" for line in self.lines)

    def latent(self, name, prior, indent=""):
        self.lines.append(f'{indent}{name} = pyro.sample("{name}", dist.{prior})')
        return name

    def coefficient(self, name):
        return self.latent(name, f"Normal(0.0, 1.5{self.unit})")

    def feature(self, name, spellings):
        """Name a value of each row, and return the part of it that the likelihood uses."""
        text = self.choose(spellings)
        if text.isidentifier():
            return text + self.at
        self.lines.append(f"{name} = {text}")
        return name + self.at

    def vector(self, name, prior, plate, size):
        if self.choose(["plate", "plate", "plate", "to_event"]) == "to_event":
            return self.latent(name, f"{prior}.expand([{size}]).to_event(1)")
        self.lines.append(f'with pyro.plate("{plate}", {size}):')
        return self.latent(name, prior, indent="    ")

    def regression(self):
        model = self.model
        noise = self.noise() if model.family == "normal" else None
        centre, width = ("<<y.mean()>>", "2 * <<y.std()>>") if model.prior_from_target else ("0.5", "2.0")
        terms = [self.latent("a", f"Normal({centre}, {width}{self.unit})")]
        if model.second:
            self.latent("c", "Normal(1.0, 2.0)")
        if model.covariate:
            terms.append(f"{self.coefficient('b')} * {self.feature('dose', COVARIATES[model.covariate])}")
        if model.matrix:
            size = self.choose([model.n_columns, "X.shape[1]", "X.size(-1)"])
            self.vector("beta", f"Normal(0.0, 1.0{self.unit})", "columns", size)
            product = self.choose(PRODUCTS[:3] if self.at == "[i]" else PRODUCTS)
            terms.append(product.format(self.feature("design", MATRICES[model.matrix])))
        if model.position:
            terms.append(self.position())
        if self.sliced:
            terms.append(f"{self.coefficient('rho')} * y[{'i - 1' if self.at == '[i]' else ':-1'}]")
        elif model.lag:
            terms.append(f"{self.coefficient('rho')} * {self.feature('past', LAGS[model.lag])}")
        if model.groups:
            terms += self.group_terms()
        if self.likelihood == "to_event" and len(terms) == 1:
            terms = [f"a.expand({self.count})"]
        mean = " + ".join(terms)
        return {
            "normal": f"Normal({mean}, {noise})",
            "bernoulli": self.choose([f"Bernoulli(logits={mean})", f"Bernoulli(torch.sigmoid({mean}))"]),
            "binomial": f"Binomial({self.trials()}, logits={mean})",
            "poisson": f"Poisson(torch.exp({mean}))",
        }[model.family]

    def noise(self):
        match self.model.noise:
            case "precision":
                self.latent("precision", "Gamma(3.0, 3.0)")
                return self.choose(["1 / precision.sqrt()", "precision**-0.5", "precision.rsqrt()"])
            case "latent":
                return self.latent("noise", "LogNormal(0.0, 0.5)")
            case "through python":
                self.latent("variance", "LogNormal(0.0, 0.5)")
                return "variance.sqrt()" if self.rng is None else "math.sqrt(variance)"
        return "sigma" if self.model.noise == "argument" else "1.25"

    def trials(self):
        return "trials" + self.at * (self.model.trials == "column")

    def position(self):
        spellings = [text.format(n=self.count) for text in POSITIONS[self.model.position]]
        time = self.feature("t", [text.replace("x_or_y", self.vectors[0]) for text in spellings])
        if self.model.position != "switch":
            return f"{self.coefficient('trend')} * {time}"
        self.latent("switch", f"Categorical(torch.ones({self.model.n_switches}))")
        return self.choose(["{} * ({} >= switch)", "{} * torch.where({} < switch, 0.0, 1.0)"]).format(
            self.coefficient("jump"), time
        )

    def group_count(self):
        model = self.model
        codes = "torch.cat([g, h])" if model.groups == "pairs" else "g"
        largest = f"int({codes}.max())" + " + 1" * (model.labels != "from one")
        odds = {model.n_groups: 35, largest: 35, f"len({codes}.unique())": 15, "J": 15}
        size = "J" if self.rng is None else pick(self.rng, odds)
        self.sizes += ["J"] * (size == "J")
        self.grows = size not in ("J", model.n_groups)
        return size

    def indexed(self, values, column):
        index = column + self.at + " - 1" * (self.model.labels == "from one" and self.rng is not None)
        spellings = ["{}[{}]"] * 3 + ["{}[..., {}]"]
        if self.at != "[i]":
            spellings += ["{}.index_select(0, {})", "torch.gather({}, 0, {})"]
        return self.choose(spellings).format(values, index)

    def group_terms(self):
        model, size = self.model, self.group_count()
        centre = self.coefficient("centre") if model.population == "mean" else "0.0"
        scale = self.latent("spread", "LogNormal(0.0, 0.5)") if model.population == "scale" else f"0.75{self.unit}"
        if model.noncentred:
            self.vector("u", f"Normal(0.0, 1.0{self.unit})", "groups", size)
            shift = "centre + " * (model.population == "mean") + f"{scale.removesuffix(self.unit)} * "
            if self.choose(["vector", "row"]) == "row":
                effect = {column: f"({shift}{self.indexed('u', column)})" for column in "gh"}
            else:
                self.lines.append(f"effect = {shift}u")
                effect = {column: self.indexed("effect", column) for column in "gh"}
        else:
            self.vector("u", f"Normal({centre}, {scale})", "groups", size)
            effect = {column: self.indexed("u", column) for column in "gh"}
        if model.groups == "pairs":
            return [f"{effect['g']} - {effect['h']}"]
        if model.groups == "intercepts":
            return [effect["g"]]
        prior = f"Normal(0.0, {'spread' if model.population == 'scale' else '0.5'}{self.unit})"
        if model.groups == "crossed":
            return [effect["g"], self.indexed(self.vector("v", prior, "raters", 3), "h")]
        if self.lines[-1].startswith("    u = ") and self.choose(["same plate", "own plate"]) == "same plate":
            self.latent("v", prior, indent="    ")
        else:
            self.vector("v", prior, "slopes", size)
        return [effect["g"], f"{self.indexed('v', 'g')} * x{self.at}"]

    def conjugate(self):
        model = self.model
        if model.family == "categorical":
            return f"Categorical({self.latent('p', 'Dirichlet(2 * torch.ones(3))')})"
        prior = "Gamma(2.0, 1.0)" if model.family == "poisson" else "Beta(2.0, 3.0)"
        if model.groups:
            value = self.indexed(self.vector("u", prior, "groups", self.group_count()), "g")
        else:
            value = self.latent("p", prior)
        if model.covariate:
            value += f" * {self.feature('exposure', COVARIATES[model.covariate])}"
        arguments = f"{self.trials()}, {value}" if model.trials else value
        return f"{model.family.capitalize()}({arguments})"

    def write_likelihood(self, distribution):
        model, count = self.model, self.count + " - 1" * self.sliced
        distribution, plate = f"dist.{distribution}", f'with pyro.plate("rows", {count}):'
        observed = f"y{self.at}"
        states = f', infer={{"states": {KINDS_OF_FLOWER}}}' * (model.family == "categorical")
        loop = self.choose([f'pyro.plate("rows", {count})', f"range({count})"])
        self.lines += {
            "plate": [plate, f'    pyro.sample("obs", {distribution}, obs={observed}{states})'],
            "site": [plate, f'    pyro.sample("y", {distribution}{states})'],
            "to_event": [f'pyro.sample("obs", {distribution}.to_event(1), obs={observed})'],
            "loop": [
                f"for i in {f'range(1, {self.count})' if self.sliced else loop}:",
                f'    pyro.sample(f"obs_{{i}}", {distribution}, obs={observed}{states})',
            ],
            "factor": [plate, f'    pyro.factor("obs", {distribution}.log_prob({observed}{self.as_real()}))'],
            "summed factor": [f'pyro.factor("obs", {distribution}.log_prob({observed}{self.as_real()}).sum())'],
        }[self.likelihood]
        if model.second == "sample":
            self.lines.append('with pyro.plate("control group", len(controls)):')
            self.lines.append('    pyro.sample("control", dist.Normal(a + c, 1.5), obs=controls)')
        elif model.second:
            column, mean = ("w", "c + 0.5 * a") if model.second == "column" else ("x", "c")
            if self.likelihood not in ("plate", "site") or self.choose(["same plate", "own plate"]) == "own plate":
                self.lines.append(f'with pyro.plate("others", len({column})):')
            self.lines.append(f'    pyro.sample("other", dist.Normal({mean}, 1.5), obs={column})')

    def as_real(self):
        return "" if self.model.family == "normal" else ".double()"

    def write_panel(self):
        model, nested = self.model, self.likelihood == "plate"
        visits = self.choose([model.n_visits, "y.shape[1]"])
        self.latent("a", "Normal(0.5, 2.0)")
        dose = self.choose(COLUMNS).format(self.feature("dose", COVARIATES[model.covariate]))
        terms = f"{self.coefficient('b')} * {dose} + {self.coefficient('trend')} * torch.arange({visits})"
        self.lines.append(f'with pyro.plate("subjects", {self.count}{", dim=-2" * nested}):')
        self.latent("level", "Normal(0.0, 1.0)" if model.noncentred else "Normal(a, 0.75)", indent="    ")
        level = "level" if nested else self.choose(COLUMNS).format("level")
        distribution = f"dist.Normal({'a + 0.75 * ' * model.noncentred}{level} + {terms}, 1.25)"
        if nested:
            self.lines.append(f'    with pyro.plate("visits", {visits}, dim=-1):')
            self.lines.append(f'        pyro.sample("obs", {distribution}, obs=y)')
        else:
            self.lines.append(f'    pyro.sample("obs", {distribution}.to_event(1), obs=y)')
