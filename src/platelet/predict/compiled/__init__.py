"""A prediction compiled once from the graph, as a kernel that takes the rows as its inputs.

A kernel raises NotApplicableError for whatever it has not proved that it handles, and the general path then answers.
"""

from platelet.predict.compiled.cache import KernelCache

__all__ = ["KernelCache"]
