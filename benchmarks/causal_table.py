"""Writes a table with a known causal model and a spurious predictor that varies by region.

    python benchmarks/causal_table.py causal.csv [SEED]

The model is `y = 2 rain - slope + 0.5 tanh(2 soil) + N(0, 1)`. `proxy` is an effect of `y`, not a
cause: `proxy = c y + N(0, 1)`, with `c` of 1.5, 0.7 and 0.2 in the three training regions and -1
in `west`. Each region's rain has its own mean. `noise` is independent of `y`.
"""

import sys

import numpy as np
import pandas as pd

REGIONS = {"east": (1.5, -0.5), "north": (0.7, 0.0), "south": (0.2, 0.5), "west": (-1.0, 0.25)}
ROWS_PER_REGION = 2000


def generate_region(
    rng: np.random.Generator, name: str, coupling: float, mean_rain: float
) -> pd.DataFrame:
    table = pd.DataFrame(
        rng.normal(size=(ROWS_PER_REGION, 4)), columns=["rain", "slope", "soil", "noise"]
    )
    table["rain"] += mean_rain
    y = (
        2 * table.rain
        - table.slope
        + 0.5 * np.tanh(2 * table.soil)
        + rng.normal(size=ROWS_PER_REGION)
    )
    return table.assign(proxy=coupling * y + rng.normal(size=ROWS_PER_REGION), region=name, y=y)


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    pd.concat(
        [generate_region(rng, name, *parameters) for name, parameters in REGIONS.items()]
    ).to_csv(sys.argv[1], index=False)
