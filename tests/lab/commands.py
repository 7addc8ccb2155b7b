"""Reading what the commands write."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

BASES = ["harmonic", "filtra", "filtra-full", "filtra-smooth", "filtra-bilinear"]


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def is_a_picture(path):
    return np.asarray(Image.open(path)).std() > 10
