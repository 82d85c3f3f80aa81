"""Fits a skimmer for the reader of `fid_train.py`, and ships it with that reader's adapter.

python experiments/fid_shipped.py DATA_FOLDER
"""

import argparse
from pathlib import Path

import msgspec
import safetensors.torch
from fid_data import split
from fid_train import MODEL, TRAINED

import skimqa
from skimqa.engine.adapter import Adapter
from skimqa.fit import FitSettings, fit
from skimqa.fit.fid_training import ADAPTER_FILE
from skimqa.reader.fingerprint import fingerprint

SETTINGS = FitSettings(held_out=600, epochs=4, thresholds=(0.002, 0.006, 0.02))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    records = split(parser.parse_args().data)[1]
    skimmer = fit(TRAINED, records, TRAINED, SETTINGS, overwrite=True, show_progress_bar=True)

    # The Hub's weights and the adapter add up to the very weights that were just fitted for.
    skimmer.adopt(Adapter.from_state(safetensors.torch.load_file(TRAINED / ADAPTER_FILE)))
    base = skimqa.Reader.from_pretrained(MODEL, skim=False, precision="fp32")
    skimmer.description = msgspec.structs.replace(
        skimmer.description, base_model=MODEL, fingerprint=fingerprint(base.encoder)
    )
    skimmer.save_pretrained(Path(skimqa.__file__).parent / "skimmers" / Path(MODEL).name)
