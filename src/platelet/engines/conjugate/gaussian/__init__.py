"""Normal, Gamma and Wishart latents: regression coefficients, precisions, and the rates of counts and waits."""

from platelet.engines.conjugate.gaussian.system import Gaussians

__all__ = ["Gaussians"]
