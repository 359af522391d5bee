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

SAMPLES = "river water, topsoil, well water, leaf tissue, lake sediment, compost, rainwater, grain, silage, milk"
PLACES = """cold room, drying oven, fume hood, centrifuge, incubator, walk-in freezer, weighing room, prep bench,
intake shelf, water bath, dark cabinet, desiccator, shaker, autoclave, archive store, courier box, furnace,
microscope room, glove box, ice chest, growth chamber, freeze dryer, holding rack, sample fridge"""
MOVES = (
    "Moved to the {}.",
    "Taken to the {}.",
    "Put in the {}.",
    "Signed into the {}.",
    "Transferred to the {}.",
)
NOT_MOVES = (
    "Due in the {} tomorrow.",
    "The {} was full, so it stayed where it was.",
    "A move to the {} was cancelled.",
    "Its paperwork went to the {}.",
    "Booked the {} for next week.",
    "Not to go in the {}.",
)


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


def laboratory_row(draw):
    places = pick(draw, PLACES, draw.randint(4, 5))
    moved = [True, *(draw.random() < 0.45 for _ in places[1:])]
    hours = sorted(draw.sample(range(8, 18), len(places)))
    entries = [
        f"{hour:02d}:{draw.randrange(0, 60, 5):02d} {draw.choice(MOVES if move else NOT_MOVES).format(place)}"
        for hour, place, move in zip(hours, places, moved, strict=True)
    ]
    heading = f"Custody log, {pick(draw, SAMPLES, 1)[0]} sample {draw.randrange(100, 1000)}:"
    now = [place for place, move in zip(places, moved, strict=True) if move][-1]
    return {"question": "\n".join([heading, *entries, "Where is the sample now?"]), "answer": now}


if __name__ == "__main__":
    for name, row in (("workshop", workshop_row), ("laboratory", laboratory_row)):
        draw = random.Random(name)
        lines = [json.dumps(row(draw)) + "\n" for _ in range(600)]
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
