"""Seeded requests for the text tasks. tests/fixtures/make_tasks.py records the pipelines' answers.

The sentences are put together at random, and state no facts.
"""

import random

PEOPLE = ["Marie Curie", "Antonín Dvořák", "Frédéric Chopin", "Søren Kierkegaard", "Ada Lovelace",
          "José Martí", "Lu Xun (鲁迅)", "Natsume Sōseki",
          "Nguyễn Du", "Eugene O'Neill"]  # fmt: skip
PLACES = ["Zürich", "São Paulo", "東京", "İstanbul", "Kraków", "New York City", "Reykjavík", "서울",
          "Montre\u0301al", "Saint-Étienne"]  # fmt: skip
BODIES = ["Nestlé", "the United Nations", "Škoda Auto", "AT&T", "北京大学", "the Royal Society"]
SIGNS = [".", ".", "!", " 🙂", "… 👩‍🔬", "。", ".\n", ".  🇯🇵"]
SENTENCES = [
    "{person} moved to {place} in {year}",
    "In {year}, {body} opened a café in {place}",
    "{person} didn't work for {body}",
    "🎉 {place} was {person}'s favourite city",
]
QUESTIONS = ["Who moved?", "Where is the café?", "When?", "Which city 🙂?", "Who didn't work?"]


def sentence(rng):
    parts = {"person": PEOPLE, "place": PLACES, "body": BODIES, "year": range(1800, 1950)}
    chosen = {name: rng.choice(choices) for name, choices in parts.items()}
    return rng.choice(SENTENCES).format(**chosen) + rng.choice(SIGNS)


def passage(rng, count):
    return " ".join(sentence(rng) for _ in range(count))


def entities(rng, index, long, _):
    strategy = ["simple", "first", "average", "max", "none"][index % 5]
    parameters = {"aggregation_strategy": strategy} if index % 10 else {}
    if index % 7 == 3:
        parameters["ignore_labels"] = rng.choice([[], ["O", "PER", "B-PER"]])
    if strategy == "none":  # for which the pipeline reads only one window
        return sentence(rng), parameters
    if index % 2:
        parameters["stride"] = rng.randrange(20)
    return passage(rng, long or rng.randint(1, 2)), parameters


def answers(rng, index, long, _):
    parameters = [
        {},
        {"top_k": 3},
        {"align_to_words": False, "top_k": 2},
        {"max_answer_len": 2},
        {"max_seq_len": 64, "doc_stride": 9, "top_k": 2},
        {"handle_impossible_answer": True, "top_k": 4},
    ][index % 6]
    context = passage(rng, long or rng.randint(1, 3))
    return {"question": rng.choice(QUESTIONS), "context": context}, parameters


def masks(rng, index, _, mask):
    words = sentence(rng).split(" ")
    for position in rng.sample(range(len(words)), 2 if index % 4 == 3 else 1):
        words[position] = mask
    targets = {"targets": ["in", " city", "Zürich", "in"]}
    return " ".join(words), [{}, {"top_k": 1}, targets, {"top_k": 2}][index % 4]


def candidates(rng, index, long, _):
    parameters = {"candidate_labels": ["travel", "café", "仕事"][: 3 - index % 3]}
    parameters["multi_label"] = index % 2 == 1
    if index % 4 == 2:
        parameters["hypothesis_template"] = "{{It}} is about {}!"
    return passage(rng, long or 1), parameters


CASES = {
    "token-classification": entities,
    "question-answering": answers,
    "fill-mask": masks,
    "zero-shot-classification": candidates,
}


def cases(task, count, mask):
    """Pairs of inputs and parameters. Some texts need several windows, even of a real model."""
    rng, (period, long) = random.Random(0), (3, 5) if count < 20 else (49, 45)
    return [CASES[task](rng, i, long * (i % period == 1), mask) for i in range(count)]
