"""Look for directions in which a posterior never falls off. A sampler may stay near a mode and never meet them."""

import numpy as np

from platelet.density.coordinates import Coordinates
from platelet.density.joint import Joint, Samples
from platelet.density.target import Target, eager_target
from platelet.solvers.differences import curvature

_RUNGS = (30.0, 100.0, 300.0, 1e3, 1e6, 1e12)  # a logarithm overflows after the third
_MOST_CHECKED = 200  # coordinates
_RIDGE_LENGTH = 1e4  # in conditional sds


@np.errstate(all="ignore")
def improper_notes(
    joint: Joint, coordinates: Coordinates, target: Target, samples: Samples, ridges: bool = False
) -> tuple[str, ...]:
    """A note if, from two of the draws, the mass goes on without end along a site that has a flat prior.

    `ridges` looks along combinations of such sites too, for a guide that cannot wander along them as chains do.
    """
    flat = [site.name for site in coordinates.sites if site.is_flat]
    if not flat:
        return ()
    samples = {name: value[[0, -1]] for name, value in samples.items()}
    views = [(coordinates, target, flat)]
    # As a hierarchy's scale shrinks, its members must shrink with it for the plateau to show.
    if scales := [name for name in flat if any(name in site.sources for site in coordinates.hierarchical())]:
        standard = coordinates.with_non_centred()
        log_density = standard.log_density(joint.log_density, jacobian=True)
        views.append((standard, eager_target(log_density, standard.size, ""), scales))
    for view, density, names in views:
        points = view.vectors(samples)
        places = np.concatenate([np.arange(view.size)[view.slices[name]] for name in names])[:_MOST_CHECKED]
        for place in places:
            if any(all(_is_endless(density, point, place, sign) for point in points) for sign in (1, -1)):
                return (_note(view.site_at(place), "improper"),)
        if ridges and view is coordinates and (place := _ridge(density, points[0], places)) is not None:
            return (_note(view.site_at(place), "improper, or very nearly"),)
    return ()


def _note(name: str, verdict: str) -> str:
    return (
        f"The posterior is {verdict}: its density does not fall off along {name!r}, whose prior is flat. "
        f"Give {name!r} a proper prior."
    )


def _is_endless(target: Target, point: np.ndarray, place: int, sign: int) -> bool:
    """Whether the density falls no faster than 1 / distance, as far out as floating point reaches."""
    masses: list[float] = []
    for distance in reversed(_RUNGS):
        moved = point.copy()
        moved[place] += sign * distance * max(1.0, abs(point[place]) / 100)
        if np.isfinite(value := target.value_and_gradient(moved)[0]):
            masses.append(value + np.log(distance))
        if len(masses) == 2:
            return masses[0] > masses[1] - 0.1
    return False


def _ridge(target: Target, point: np.ndarray, places: np.ndarray) -> int | None:
    """A coordinate that can move far at no cost, if the others among `places` move with it."""

    def along(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        moved = point.copy()
        moved[places] += offsets
        value, gradient = target.value_and_gradient(moved)
        return value, gradient[places]

    matrix = curvature(Target(len(places), along), np.zeros(len(places)))
    unit = np.abs(np.diag(matrix)) ** -0.5
    if not np.isfinite(matrix * unit).all():
        return None
    values, vectors = np.linalg.eigh(matrix * np.outer(unit, unit))
    flattest = vectors[:, np.abs(values).argmin()]
    here, *ends = (along(length * flattest * unit)[0] for length in (0, _RIDGE_LENGTH, -_RIDGE_LENGTH))
    return int(places[np.abs(flattest).argmax()]) if np.min(ends) > here - 0.01 else None
