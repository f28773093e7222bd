"""Learn a network's graph from data. A search imports torch only if cells are missing or nodes are hidden."""

from platelet.structure.averaging import edge_probabilities, predict_over_graphs
from platelet.structure.graphs import equivalence_class, hamming_distance
from platelet.structure.hill_climb import Step
from platelet.structure.learn import learn_structure, score_structure
from platelet.structure.result import Structure

__all__ = [
    "Step",
    "Structure",
    "edge_probabilities",
    "equivalence_class",
    "hamming_distance",
    "learn_structure",
    "predict_over_graphs",
    "score_structure",
]
