"""Writes the two example files. Their wording is model-written, and their rows are drawn from it at random."""

import json
import random
from pathlib import Path

PARTS = """chain, cassette, rear tyre, front tyre, inner tube, bottom bracket, headset, saddle, seat post, stem,
handlebar, gear cable, brake cable, brake lever, brake rotor, brake caliper, rear derailleur, front derailleur,
derailleur hanger, chainring, crank arm, left pedal, right pedal, freehub, rear rim, front rim, rear axle, fork,
rear shock, mudguard, kickstand, rear rack, dynamo, head lamp, tail light, bell, chain guard, jockey wheel,
gear shifter, seat clamp, hub bearing, rim tape, bar tape, bottle cage, battery mount, speed sensor"""
BIKES = "road bike, tourer, city bike, cargo bike, folding bike, mountain bike, gravel bike, tandem, e-bike"
VISITS = (
    "{} in for its yearly service.",
    "{} brought in after a fall.",
    "{} in for a check before sale.",
    "{} back from a winter of commuting.",
    "{} dropped off because of a noise.",
)
WORN_OUT = (
    "The {} is beyond repair.",
    "The {} is damaged and we have no spare.",
    "Could not save the {}.",
    "The {} has failed, none in stock.",
    "It needs a new {}.",
    "The {} is worn out.",
    "Tried to mend the {}, without luck.",
    "The {} is not safe to ride with.",
    "No life left in the {}.",
    "The {} must be changed.",
)
IN_ORDER = (
    "The {} is fine.",
    "The {} was loose, now tightened.",
    "The customer blamed the {}, but it is sound.",
    "Fitted a new {} from stock.",
    "The {} was replaced last month.",
    "The {} looked damaged but was only dirty.",
    "No need to change the {}.",
    "The {} is scratched but works.",
    "Mended the {}.",
    "The {} has another year in it.",
    "The {} was worn out, so I put in a spare.",
    "Found no fault in the {}.",
)
BAKES = "rolls, scones, buns, muffins, bagels, croissants"


def pick(draw, listed, count):
    return draw.sample([" ".join(name.split()) for name in listed.split(",")], count)


def workshop_row(draw):
    wanted, *others = pick(draw, PARTS, draw.randint(4, 5))
    findings = [draw.choice(WORN_OUT).format(wanted)]
    findings += map(str.format, draw.sample(IN_ORDER, len(others)), others)
    draw.shuffle(findings)
    visit = draw.choice(VISITS).format(pick(draw, BIKES, 1)[0].capitalize())
    return {
        "question": f"Job card: {visit} {' '.join(findings)} Which part do we have to order?",
        "answer": wanted,
    }


def bakery_row(draw):
    dozens, spare = draw.randint(3, 9), draw.randint(2, 9)
    trays, each, burnt = draw.randint(2, 3), draw.randint(6, 10), draw.randint(2, 5)
    aside = draw.choice([f"The van leaves at {draw.randint(5, 9)}.", f"They bake for {draw.randint(12, 25)} minutes."])
    facts = [
        f"We have {trays} trays of {each} ready, but {burnt} of those are burnt.",
        f"We always add {spare} spare.",
        aside,
    ]
    draw.shuffle(facts)
    order = f"A cafe orders {dozens} dozen {pick(draw, BAKES, 1)[0]}."
    return {
        "question": f"{order} {' '.join(facts)} How many more must we bake?",
        "answer": str(12 * dozens + spare - (trays * each - burnt)),
    }


if __name__ == "__main__":
    for name, row in (("workshop", workshop_row), ("bakery", bakery_row)):
        draw = random.Random(name)
        lines = list(dict.fromkeys(json.dumps(row(draw)) + "\n" for _ in range(700)))[:600]
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
