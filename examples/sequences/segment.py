"""Split Chinese sentences into words with Baidu's LAC, all in one batch and without padding.

    python segment.py LAC/seg_model 百度是一家高科技公司 今天天气很好

The model directory comes with the PyPI package LAC. Paddle is not needed.
"""

import sys
import tempfile
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

import lite
from lite_converter import convert

WORD_START_TAGS = (0, 3)  # The tags are, in order: begin, inside, end, single.

model_directory, sentences = Path(sys.argv[1]), sys.argv[2:]
with (model_directory / "conf" / "word.dic").open(encoding="utf-8") as lines:
    entries = [line.rstrip("\n").partition("\t") for line in lines]
token_ids = {character: int(token_id) for token_id, _, character in entries}
with tempfile.TemporaryDirectory() as output_directory:
    convert(model_directory / "model", Path(output_directory, "lac.lite"))
    predictor = lite.load(Path(output_directory, "lac.lite"))

text = "".join(sentences)
characters = predictor.input_tensor("words")
characters.resize((len(text), 1))
characters.mutable_data()[:, 0] = np.array([token_ids.get(c, token_ids["OOV"]) for c in text])
characters.lod = [[0, *accumulate(map(len, sentences))]]
predictor.zero_copy_run()

tags = predictor.output_tensor(0)
for start, end in pairwise(tags.lod[0]):
    separators = [" " if tag in WORD_START_TAGS else "" for tag in tags.data[start:end, 0]]
    print(
        "".join(
            separator + c for separator, c in zip(separators, text[start:end], strict=True)
        ).strip()
    )
