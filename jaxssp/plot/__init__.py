"""Pictures of results and problems. Each function takes and returns a matplotlib Axes."""

from jaxssp.plot._canvas import save
from jaxssp.plot._curves import final_regret, regret
from jaxssp.plot._learning import learning, probe
from jaxssp.plot._maps import policy, values, visits
from jaxssp.plot._track import track

__all__ = [
    "final_regret",
    "learning",
    "policy",
    "probe",
    "regret",
    "save",
    "track",
    "values",
    "visits",
]
