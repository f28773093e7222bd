"""Learn a network's graph from data. No search imports torch."""

from platelet.structure.averaging import edge_probabilities, predict_over_graphs
from platelet.structure.bootstrap import Bootstrap
from platelet.structure.graphs import equivalence_class, hamming_distance
from platelet.structure.hill_climb import Step
from platelet.structure.independence import IndependenceTest, independence_test
from platelet.structure.learn import bootstrap_structure, learn_structure, score_structure
from platelet.structure.result import PartialAncestralGraph, Structure

__all__ = [
    "Bootstrap",
    "IndependenceTest",
    "PartialAncestralGraph",
    "Step",
    "Structure",
    "bootstrap_structure",
    "edge_probabilities",
    "equivalence_class",
    "hamming_distance",
    "independence_test",
    "learn_structure",
    "predict_over_graphs",
    "score_structure",
]
