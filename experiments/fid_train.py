"""Trains google/flan-t5-small as Fusion-in-Decoder. `fid_shipped.py` goes on from the result.

python experiments/fid_train.py DATA_FOLDER
"""

import argparse
import random
from pathlib import Path

from common import RUNS
from fid_data import retrieved, shortened, split

from skimqa.fit import FidTraining, train_fid

MODEL, TRAINED = "google/flan-t5-small", RUNS / "fid" / "trained"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    (training, _, passages), chance = split(parser.parse_args().data), random.Random(0)
    records = filter(None, (shortened(r, chance) for r in retrieved(training, passages)))
    train_fid(
        MODEL, records, TRAINED, FidTraining(frozen_layers=2, steps=750), show_progress_bar=True
    )
