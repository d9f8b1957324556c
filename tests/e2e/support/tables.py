"""Made-up rows, on which tests/fixtures/make_pipelines.py trains and its files are tested.

Each function gives a model's inputs by name. The numbers are coarse, so that many rows tie.
"""

import numpy as np

FEATURES = 6
CITIES = ["Berlin", "São Paulo", "東京", "Zürich", "", "New York"]
PLANS = ["free", "team", "enterprise"]
PHRASE = "the a of and not good bad great poor film plot Acting ÉTÉ naïve 42 x_1 Straße it's very"
WORDS = PHRASE.split()


def numbers(rng, count):
    x = rng.standard_normal((count, FEATURES)).round(1)
    x[:, -1] = rng.integers(0, 12, count)  # a category's number
    return {"x": x.astype(np.float32)}


def doubles(rng, count):
    return {"x": numbers(rng, count)["x"].astype(np.float64)}


def numbers_with_gaps(rng, count):
    x = numbers(rng, count)["x"]
    return {"x": np.where(rng.random(x.shape) < 0.15, np.float32("nan"), x)}


def customers(rng, count):
    """A column for each input."""
    x = numbers_with_gaps(rng, count)["x"]
    return {
        "age": x[:, :1] * 10 + 40,
        "spend": x[:, 1:2] * 300,
        "visits": rng.integers(0, 9, (count, 1)),
        "city": rng.choice(np.array(CITIES, object), (count, 1)),
        "plan": rng.choice(np.array(PLANS, object), (count, 1)),
    }


def reviews(rng, count):
    marks = [" ", " ", " ", ", ", ". ", "\n"]
    texts = [
        "".join(rng.choice(WORDS) + rng.choice(marks) for _ in range(rng.integers(0, 14)))
        for _ in range(count)
    ]
    return {"text": np.array(texts, object).reshape(count, 1)}
