import importlib.util
import re

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bigmm
from tests.pipelines.running import shown_by

pytestmark = pytest.mark.long


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"{module} is absent")


def test_speakers_are_told_apart():
    assert float(re.search(r"synthesised voices: ([\d.]+)%", shown_by("speakers.py"))[1]) < 10


@needs("torch")
def test_the_autoencoders_codes_gather_by_digit():
    turns = np.array(re.findall(r"codes (\S+), agreement with the digits (\S+)", shown_by("autoencoder.py")), float)
    assert len(turns) == 4
    assert turns[-1, 0] > turns[0, 0]
    assert turns[-1, 1] > 0.5


@needs("sentence_transformers")
def test_texts_are_clustered_by_topic(tmp_path):
    topics = [
        ("Bake Roast Fry Boil Steam Grill", "the", "onions potatoes carrots chicken salmon mushrooms peppers"),
        ("Compile Debug Refactor Profile Test Deploy", "the", "parser kernel database server compiler library script"),
        ("Astronomers Telescopes Probes Rovers Rockets Orbiters", "visit", "Mars Venus Pluto Titan Saturn Neptune Io"),
    ]
    texts = [f"{a} {link} {b}." for firsts, link, lasts in topics for a in firsts.split() for b in lasts.split()]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    assert shown_by("embeddings.py", tmp_path, tmp_path / "texts.txt", "-k", "3").count("Its most typical") == 3
    labels = np.load(tmp_path / "labels.npy")
    assert adjusted_rand_score(np.repeat(range(3), 42), labels) > 0.9
    np.testing.assert_array_equal(bigmm.load(tmp_path / "model.zarr").predict(tmp_path / "embeddings.npy"), labels)
