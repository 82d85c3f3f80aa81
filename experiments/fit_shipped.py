"""Makes a skimmer that ships with skimqa.

python experiments/fit_shipped.py DATA_FOLDER [MODEL] [--share FRACTION] [--frozen]
"""

import argparse
from pathlib import Path

from common import sample

import skimqa
from skimqa.fit import FitSettings, fit

# None of these trained the readers, so the held-out part measures honestly. Reddit is the hardest
# to skim, and its large share keeps the operating points cautious.
MIX = {"fit/new-wiki": 5000, "fit/reddit-fit": 4480, "fit/nq-gold": 2214, "fit/hotpot-train": 300}
TUNED_THRESHOLDS = (0.006, 0.012, 0.016, 0.021, 0.035)
FROZEN_THRESHOLDS = (0.003, 0.007, 0.013, 0.03)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", nargs="?", default=skimqa.DEFAULT_MODEL)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of questions")
    parser.add_argument("--frozen", action="store_true", help="fit heads alone, with no adapter")
    given = parser.parse_args()
    records = [r for name, n in MIX.items() for r in sample(given.data, name, int(n * given.share))]
    out = Path(skimqa.__file__).parent / "skimmers" / Path(given.model).name
    thresholds = FROZEN_THRESHOLDS if given.frozen else TUNED_THRESHOLDS
    settings = FitSettings(tune=not given.frozen, held_out=1500, thresholds=thresholds)
    fit(given.model, records, out, settings, overwrite=True, show_progress_bar=True)
