"""Trains the shipped phrase encoder, and scores it on questions that it has not met.

python experiments/phrases_train.py DATA_FOLDER
"""

import argparse
import random
from pathlib import Path

from common import sample

from skimqa.data import read_records
from skimqa.search import Index
from skimqa.search.comparison import compare, table
from skimqa.search.phrases.encoder import SHIPPED
from skimqa.search.phrases.index import SEARCHES
from skimqa.search.phrases.training import train_phrases
from skimqa.search.systems import PhraseSearch

HELD_OUT = 600  # questions, on new-wiki's first articles

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    wiki = list(read_records(data / "fit/new-wiki.json.gz"))
    unseen = {record.context for record in wiki[:HELD_OUT]}
    seen = [record for record in wiki if record.context not in unseen]
    random.Random(0).shuffle(seen)
    # The teacher labels the first questions. It was trained on SQuAD's, and would only echo them.
    training = seen + sample(data, "fit/squad-train-subset")
    train_phrases(training, SHIPPED, taught=512, epochs=1, overwrite=True, show_progress_bar=True)
    index = Index.from_passages(list(dict.fromkeys(r.context for r in wiki))[:600], kind="phrases")
    print(table(compare({way: PhraseSearch(index, way) for way in SEARCHES}, wiki[:HELD_OUT])))
