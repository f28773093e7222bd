"""Reference files and their queries against pyAgrum, which keeps the numbers of a file as float32.

It is no oracle for GeNIe's files: it takes their parents in the opposite order, and drops noisy-max nodes.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from platelet.networks import read_network

pyagrum = pytest.importorskip("pyagrum")

READ_BY_BOTH = """
asia.bif cancer.bif sachs.bif alarm.bif hepar2.bif andes.bif pigs.bif link.bif.gz munin1.bif.gz
bif_dialects/agrum_WaterSprinkler.bif bif_dialects/agrum_asia2.bif
xmlbif/agrum_alarm.bifxml xmlbif/agrum_BN_with_name.bifxml xmlbif/agrum_dog.bifxml
net/agrum_alarm.net net/hugin_chest_clinic.net net/hugin_golf.net net/hugin_test2.net net/samiam_cancer.net
""".split()  # noqa: SIM905


def assert_same_tables(network, peer):
    assert peer.size() == len(network.states)
    for node, table in network.tables.items():
        theirs = peer.cpt(node)
        axes = list(reversed(theirs.names))
        ordered = theirs.toarray().transpose([axes.index(member) for member in (*network.parents[node], node)])
        assert_allclose(table, ordered, atol=1e-5)


def codes_of(network, row):
    return {node: network.states[node].index(state) for node, state in row.items()}


@pytest.mark.parametrize("name", READ_BY_BOTH)
def test_tables_are_read_alike(shared, peer_network, name):
    path = shared(f"data/networks/{name}")
    assert_same_tables(read_network(path), peer_network(path))


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_the_peer_reads_what_we_write(random_network, peer_network, tmp_path, suffix):
    network = next(n for n in map(random_network, range(99)) if min(map(len, n.states.values())) > 1)
    assert_same_tables(network, peer_network(network.save(tmp_path / f"ours.{suffix}")))


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "xdsl"])
def test_we_read_what_the_peer_writes(tmp_path, suffix):
    pyagrum.initRandom(1)
    peer = pyagrum.fastBN("a[2]->d[2]<-b[3];c[4]->d;a->c")
    pyagrum.saveBN(peer, str(tmp_path / f"theirs.{suffix}"))
    assert_same_tables(read_network(tmp_path / f"theirs.{suffix}"), peer)


@pytest.mark.parametrize(
    "name",
    [
        *("alarm.bif", "hepar2.bif", "andes.bif", "pigs.bif"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("link.bif.gz", "munin1.bif.gz")),
    ],
)
def test_all_marginals(shared, peer_network, name):
    path = shared(f"data/networks/{name}")
    network, peer = read_network(path), peer_network(path)
    row = network.sample(1, seed=2).iloc[0].sample(8, random_state=0)
    ours = network.marginals(row)
    # Asked for everything at once, the peer needs more than 10 GB on link.
    for nodes in [list(ours)] if path.suffix != ".gz" else [[node] for node in list(ours)[::12]]:
        engine = pyagrum.LazyPropagation(peer)
        engine.setEvidence(codes_of(network, row))
        engine.setTargets(set(nodes))
        for node in nodes:
            assert_allclose(ours[node], engine.posterior(node).toarray(), atol=1e-5)
        assert_allclose(network.query(nodes[0], row), ours[nodes[0]], atol=1e-12)


def test_rows_with_gaps_and_their_probability(shared, peer_network):
    path = shared("data/networks/alarm.bif")
    network, peer = read_network(path), peer_network(path)
    rows = network.sample(30).drop(columns="LVFAILURE")
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.6)
    answers, log_probs = network.query("LVFAILURE", rows), network.log_prob(rows)
    for number, row in rows.iterrows():
        engine = pyagrum.LazyPropagation(peer)
        engine.setEvidence(codes_of(network, row.dropna()))
        assert_allclose(answers.loc[number], engine.posterior("LVFAILURE").toarray(), atol=1e-5)
        assert log_probs[number] == pytest.approx(np.log(engine.evidenceProbability()), abs=1e-4)
