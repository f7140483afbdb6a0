"""Ways to damage a good example. They work on its own words and signs, so most of its grammar survives."""

import json
import re

from hypothesis import strategies as st

from tests.fuzz.trials import NUMBERS, OTHER_TYPES, TEXTS

TOKEN = re.compile(r"[A-Za-z_]+|[0-9]+|[ \t]+|.", re.DOTALL)
ODD_NUMBERS = ["0", "-1", "1.5", "1e999", "nan", "²", "٣", "9" * 12, "9" * 19, "9" * 400, "9" * 5000]
ODD_TOKENS = [
    *ODD_NUMBERS,
    *"\0\n\r\t\f\x1c\x85\u2028\ufeff\udc80İß\N{GRINNING FACE}\\\"'(){}[]<>&%$*#|,:;=/.- ",
    "x" * 300,
]


def tokens(text):
    return TOKEN.findall(text)


def damaged_text(samples):
    split = [tokens(sample) for sample in samples]
    own = sorted({token for each in split for token in each})
    new = st.sampled_from(own) | st.sampled_from(ODD_TOKENS) | st.text(max_size=3)

    @st.composite
    def damaged(draw):
        # Hypothesis's own numbers favour the ends of their range.
        chance = draw(st.randoms(use_true_random=True))
        parts = list(chance.choice(split))
        for _ in range(chance.choice([1, 1, 2, 4])):
            start = chance.randrange(len(parts) + 1)
            span = slice(start, start + chance.choice([0, 1, 1, 1, 3, 10]))
            other = chance.choice(split)
            match chance.choice(["replace", "replace", "number", "drop", "repeat", "splice", "cut"]):
                case "replace":
                    parts[span] = [draw(new)]
                case "number" if numbers := [at for at, part in enumerate(parts) if part.isdecimal()]:
                    parts[chance.choice(numbers)] = chance.choice(ODD_NUMBERS)
                case "drop":
                    del parts[span]
                case "repeat":
                    parts[span] *= chance.choice([2, 3, 40])
                case "splice":
                    parts[span] = other[chance.randrange(len(other)) :][: chance.randrange(1, 12)]
                case "cut":
                    del parts[start:]
        return "".join(parts)

    return damaged()


def damaged_json(samples):
    """Still JSON, with an odd value somewhere, or one that belongs elsewhere."""

    @st.composite
    def damaged(draw):
        chance = draw(st.randoms(use_true_random=True))
        top = [json.loads(chance.choice(samples))]
        holder, key = chance.choice(places := list(_places(top)))
        other_holder, other_key = chance.choice(places)
        moved = json.loads(json.dumps(other_holder[other_key]))
        holder[key] = draw(st.sampled_from([*TEXTS, *NUMBERS, *OTHER_TYPES]) | st.just(moved))
        return json.dumps(top[0])

    return damaged()


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def pumps(samples):
    """What comes before, a piece to repeat, and what follows: the input on which patterns backtrack."""
    seen = set()
    for parts in map(tokens, samples):
        for at, token in enumerate(parts):
            before, after = "".join(parts[:at]), "".join(parts[at:])
            for piece in (token[:1], " ", "".join(parts[at : at + 2])):
                if (context := (_kind(parts[at - 1]), _kind(token), _kind(piece), piece == " ")) not in seen:
                    seen.add(context)
                    yield before, piece, after
                    yield before, piece, "!" + after


def _kind(text):
    return re.sub("[0-9]+", "0", re.sub("[A-Za-z_]+", "a", text))
