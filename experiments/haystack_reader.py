"""Times `SkimReader` beside Haystack's own reader, both with their defaults, on the same model.

pip install transformers-haystack
python experiments/haystack_reader.py DATA
"""

import argparse
from pathlib import Path

from common import f1_scores, print_table, sample
from haystack import Document
from haystack_integrations.components.readers.transformers import TransformersExtractiveReader

from skimqa import DEFAULT_MODEL
from skimqa.integrations.haystack import SkimReader
from skimqa.measure.timing import interleaved


def system(component, **options):
    def best(query: str, documents: list[Document]) -> str:
        answers = component.run(query, documents, **options)["answers"]
        return next(answer.data for answer in answers if answer.data)

    return lambda batch: [best(*inputs) for inputs in batch]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--documents", type=int, default=10, help="as Haystack's retrievers give")
    options = parser.parse_args()
    records = sample(options.data, "eval/squad-open-20", options.questions + 1)
    warm_up, *inputs = [
        (
            record.question,
            [
                Document(content=p.text, score=p.score, meta={"title": p.title})
                for p in record.passages[: options.documents]
            ],
        )
        for record in records
    ]
    systems = {
        "TransformersExtractiveReader": system(TransformersExtractiveReader(DEFAULT_MODEL)),
        "SkimReader": system(SkimReader()),
        "SkimReader, top_k=1": system(SkimReader(), top_k=1),
    }
    for run in systems.values():
        run([warm_up])
    timed = interleaved(systems, inputs, turn=1)
    original = timed["TransformersExtractiveReader"]
    rows = [
        {
            "Reader": name,
            "ms a question": round(1000 * own.seconds / len(inputs)),
            "Speed": f"{original.seconds / own.seconds:.1f}×",
            "Same best answer": sum(map(str.__eq__, own.outputs, original.outputs)),
            "F1": f"{f1_scores(records[1:], own.outputs).mean():.1f}",
        }
        for name, own in timed.items()
    ]
    print_table(f"{len(inputs)} questions, {options.documents} documents each", rows)
