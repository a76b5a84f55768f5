"""Maps as z-scores."""

import numpy as np


def zscores(maps: np.ndarray) -> np.ndarray:
    """Each map (... x columns) less its mean, over its standard deviation, as float32.

    A constant map becomes zero.
    """
    scores = np.empty(maps.shape, np.float32)
    for index in np.ndindex(maps.shape[:-1]):
        values = maps[index].astype(np.float64)
        scores[index] = (values - values.mean()) / values.std() if np.ptp(values) else 0
    return scores
