import base64
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet.cli import main
from platelet.models import bayes_net, coin, naive_bayes
from platelet.report import report

HOSTILE = "</table><script>document.title='hacked'</script><img src=x onerror=alert(1)>{{7*7}}$^$"
FLIPS = {"flip": [1] * 9 + [0] * 11}

# Shows the page in frames of two widths, and writes down what the browser made of it.
HARNESS = """<body><pre></pre><script>
const found = {};
for (const width of [360, 1200]) {
  const frame = Object.assign(document.createElement("iframe"), {width, srcdoc: %s});
  frame.onload = () => {
    const page = frame.contentDocument, root = page.documentElement;
    page.querySelectorAll("details").forEach(part => part.open = true);
    found[width] = {
      title: page.title, text: page.body.innerText, scripts: page.scripts.length, mode: page.compatMode,
      overflow: root.scrollWidth - root.clientWidth,
      images: [...page.images].map(image => [image.src.slice(0, 5), image.naturalWidth > 0]),
      fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
      anchors: [...page.links].map(link => page.querySelector(link.getAttribute("href")) !== null),
    };
    document.querySelector("pre").textContent = JSON.stringify(found);
  };
  document.body.append(frame);
}
</script>"""


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.html.partition("<body>")[2])).split())


def test_the_coin():
    page = report(coin(), FLIPS)
    text, formula = words(page), re.search('class="formula">(.*)</p>', page.html)[1]
    assert "<i>θ</i>" in formula and "∏<sub>" in formula and "flip<sub>" in formula
    assert "Beta-Bernoulli" in text
    assert "Log evidence -14.7233 (exact)" in text
    assert "P(heads) 0.4500 0.4545 0.4583" in text
    assert "θ 0.4500 0.4545 0.4583" in text


def test_a_table_names_the_parents_of_each_entry():
    rows = pd.DataFrame({"rain": ["no", "no", "yes", "yes"], "hose": ["no", "yes"] * 2, "wet": ["no"] + ["yes"] * 3})
    text = words(report(bayes_net([("rain", "wet"), ("hose", "wet")], rows), rows))
    found = re.search(r"θ_wet\[wet = yes \| ((?:\w+ = no,? ?){2})\] (\S+) (\S+) (\S+)", text)
    assert {*found[1].split(", ")} == {"rain = no", "hose = no"}
    assert [float(number) for number in found.groups()[1:]] == pytest.approx([0, 1 / 3, 2 / 5], abs=1e-4)


def test_a_run_that_is_too_short_is_not_passed():
    page = report(coin(), FLIPS, method="mcmc", draws=10, chains=2)
    assert "did not converge" in page.verdict
    assert "Caution." in words(page)


def test_no_row_reaches_the_page():
    def model(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.deterministic("first", x[0] + 0 * slope)
        with pyro.plate("rows", len(x)):
            pyro.deterministic("echo", x + 0 * slope, event_dim=0)
            pyro.sample("response", dist.Normal(slope * x, 1000.0), obs=y)

    x, y = 7001.0 + 13 * np.arange(12), 8003.0 + 17 * np.arange(12)
    page = report(model, pd.DataFrame({"x": x, "y": y}, index=[f"patient{row}" for row in range(12)]))
    pictures = [base64.b64decode(found).decode() for found in re.findall(r"base64,([^\"]*)", page.html)]
    shown = " ".join([words(page), *(label for svg in pictures for label in re.findall(r"<!--(.*?)-->", svg))])
    assert "slope" in shown
    assert not [secret for secret in ("patient", *(f"{value:.0f}" for value in (*x, *y))) if secret in shown]


def test_a_vector_target_and_no_target():
    def model(n):
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        with pyro.plate("rows", n):
            pyro.sample("x", dist.Normal(mu, 1.0).to_event(1), infer={"columns": ["a", "b"]})

    assert "a, mean 2.0000 1.5000 1.5000" in words(report(model, pd.DataFrame({"a": [1.0, 2, 3], "b": 0.5})))
    rows = {"c": list("ppq"), "x": list("abb")}
    assert "Name a target" in words(report(naive_bayes(rows, "c"), rows))


def test_in_a_browser(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not on PATH")
    rows = pd.DataFrame({"kind": [HOSTILE, "plain"] * 10, HOSTILE: ["a", "b", "b", "b"] * 5})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["naive_bayes", str(tmp_path / "rows.csv"), "--target", "kind", "--title", HOSTILE]
    assert main(["report", *arguments, "-o", str(tmp_path / "report.html")]) == 0
    page = json.dumps((tmp_path / "report.html").read_text(encoding="utf-8")).replace("<", r"\u003c")
    (tmp_path / "harness.html").write_text(HARNESS % page)
    flags = ["headless", "dump-dom", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "harness.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert set(found) == {"360", "1200"}
    for seen in found.values():
        assert (seen["title"], seen["mode"]) == (HOSTILE, "CSS1Compat")
        assert f"θ_kind[{HOSTILE}]" in seen["text"]
        assert (seen["scripts"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
        assert seen["images"] == [["data:", True]] * 3
        assert seen["anchors"] == [True] * 5


def test_many_entries_have_their_intervals_in_the_table():
    """Each mean's posterior is Normal(y / 2, 1 / 2), so the 50% interval is 0.674 / 1.645 as long as the 90% one."""

    def model(y):
        means = pyro.sample("means", dist.Normal(torch.zeros(7), 1.0).to_event(1))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(means, 1.0).to_event(1), obs=y)

    y = np.arange(1.0, 8.0)
    page = report(model, {"y": y[None]}).html
    ml, bayes = (np.array(re.findall(rf'x="([\d.]+)%"[^>]*class="{name}"', page), float) for name in ("ml", "bayes"))
    slope, zero = np.polyfit(y, ml, 1)
    assert bayes == pytest.approx(zero + slope * y / 2, abs=0.15)
    for kind, z in (("wide", 1.645), ("narrow", 0.674)):
        ends = np.array(re.findall(rf'class="{kind}" x1="([\d.]+)%" x2="([\d.]+)%"', page), float)
        assert np.diff(ends).ravel() / slope == pytest.approx(2 * z * 0.5**0.5, abs=0.15)
