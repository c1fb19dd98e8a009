"""Draws a stratified sample of units."""

import numpy as np


def sample_units(
    units: np.ndarray,
    labels: np.ndarray,
    domains: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns a mask of whole units that holds about `fraction` of each class in each domain.

    One unit of each class stays unselected, and one of each domain if possible. The mask is empty
    only if that leaves no unit to select.

    Args:
        units: Each example's unit, as a non-negative integer.
        labels: Each example's class index.
        domains: Each example's domain index.
    """
    if not len(units):
        return np.zeros(0, bool)
    unit_count, class_count, domain_count = (int(a.max()) + 1 for a in (units, labels, domains))
    units = rng.permutation(unit_count)[units]  # From here on, the order of units is random.
    sizes = np.bincount(units, minlength=unit_count)
    # A unit with several classes belongs to the stratum of its rarest one.
    class_ranks = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
    domain_ranks = rng.random((class_count, domain_count)).argsort(1)[labels, domains]
    strata = np.full(unit_count, class_count * domain_count)
    np.minimum.at(strata, units, class_ranks * domain_count + domain_ranks)

    def reserve_units(keys: np.ndarray) -> np.ndarray:
        last_units = np.full(keys.max() + 1, -1)
        np.maximum.at(last_units, keys, units)
        return np.isin(np.arange(unit_count), last_units)

    is_candidate = (sizes > 0) & ~reserve_units(labels)
    if (is_spare := is_candidate & ~reserve_units(domains)).any():
        is_candidate = is_spare
    stratum_sizes = np.bincount(strata, sizes)
    # A unit that exceeds its stratum's share is considered last, so that it blocks no other.
    keys = 2 * strata + (sizes > 2 * fraction * stratum_sizes[strata])
    candidates = np.flatnonzero(is_candidate)
    keys = keys[candidates].astype(np.min_scalar_type(keys.max()))
    candidates = candidates[np.argsort(keys, kind="stable")]
    occupied = np.flatnonzero(stratum_sizes)
    bounds = np.searchsorted(strata[candidates], [occupied, occupied + 1])
    offsets = np.append(0, np.cumsum(sizes[candidates]))
    midpoints = (offsets[:-1] + offsets[1:]) / 2
    is_selected = np.zeros(unit_count, bool)
    deficit = 0.0  # Rounding errors carry over to the next stratum.
    for stratum, start, stop in zip(occupied, *bounds, strict=True):
        deficit += fraction * stratum_sizes[stratum]
        end = start + np.searchsorted(midpoints[start:stop], offsets[start] + deficit)
        is_selected[candidates[start:end]] = True
        deficit -= offsets[end] - offsets[start]
    if len(candidates) and not is_selected.any():
        is_selected[candidates[np.argmin(sizes[candidates])]] = True
    return is_selected[units]
