"""Narrow calculations from four trades. Their wording is model-written, and their numbers are drawn at random."""

import random

NAMES = ("Ana", "Ben", "Chloe", "Dev", "Eli", "Farah", "Gus", "Hana", "Ivo", "Jun")
TOOLS = "floor sander", "cement mixer", "scaffold tower", "tile cutter", "log splitter", "turf cutter", "dehumidifier"


def _told(draw, opening, facts, asides, asked, answer):
    """The facts come in any order, with one that does not matter."""
    facts = [*facts, *draw.sample(asides, 1)]
    draw.shuffle(facts)
    return {"question": f"{opening} {' '.join(facts)} {asked}", "answer": str(answer)}


def pay(draw):
    name, start, end, rest = draw.choice(NAMES), draw.randint(6, 11), draw.randint(2, 8), draw.choice([1, 1, 2])
    rate, meal, other = draw.randint(11, 29), draw.randint(3, 9), draw.randint(10, 40)
    facts = [f"The rate is ${rate} an hour.", f"The break of {rest} hour{'s' * (rest > 1)} is unpaid."]
    facts.append(f"A meal of ${meal} is taken out of the pay.")
    asides = [f"{name} drove van {other}.", f"{name} made {other} deliveries.", f"The depot is {other} km away."]
    opening, due = f"{name} clocked in at {start} am and out at {end} pm.", (12 + end - start - rest) * rate - meal
    return _told(draw, opening, facts, asides, f"What is {name}'s pay for the day?", due)


def hire(draw):
    weeks, days, rate = draw.randint(1, 2), draw.randint(2, 6), draw.randint(4, 12)
    trip, deposit, other = draw.randint(6, 19), draw.randrange(10, 45, 5), draw.randint(12, 40)
    opening = (
        f"We delivered a {draw.choice(TOOLS)} and collected it after {weeks} week{'s' * (weeks > 1)} and {days} days."
    )
    facts = f"The rate is ${rate} a day.", f"Transport is ${trip} each way.", f"A deposit of ${deposit} has been paid."
    asides = [f"The site is {other} km away.", f"It weighs {other} kg.", f"A new one costs ${other * 20}."]
    return _told(
        draw, opening, facts, asides, "How much is left to pay?", (7 * weeks + days) * rate + 2 * trip - deposit
    )


def fence(draw):
    long, wide, gate = draw.randint(8, 20), draw.randint(3, 7), draw.randint(2, 4)
    price, cost, other = draw.randint(3, 9), draw.randrange(20, 95, 5), draw.randint(2, 3)
    opening = f"Quote for fencing all round a plot of {long} m by {wide} m."
    facts = f"A gate takes up {gate} m and costs ${cost}.", f"Fencing is ${price} a metre."
    asides = [f"The posts are {other} m tall.", f"The job will take {other} days."]
    return _told(draw, opening, facts, asides, "What is the total?", (2 * (long + wide) - gate) * price + cost)


def pharmacy(draw, solved=False):
    """Of its nine kinds of case, a worked solution has only the first."""
    dose, times, spans, left = draw.randint(1, 3), draw.randint(2, 4), draw.randint(2, 4), draw.randint(2, 9)
    often = [
        f"{times} times a day",
        f"every {24 // times} hours",
        f"with each of {times - 1} daily meals and at bedtime",
    ]
    lengths = [(f"{spans + 5} days", spans + 5), (f"{spans} weeks", 7 * spans), (f"a week and {spans} days", 7 + spans)]
    when, (length, days) = (often[0], lengths[0]) if solved else (draw.choice(often), draw.choice(lengths))
    opening, daily = f"The prescription is for {dose} tablet{'s' * (dose > 1)} {when}, for {length}.", dose * times
    asides = [f"The patient is {draw.randint(20, 80)} years old.", f"Each tablet is {draw.randrange(50, 550, 50)} mg."]
    needed = daily * days
    row = _told(draw, opening, [f"The patient has {left} at home."], asides, "How many do we dispense?", needed - left)
    steps = (
        f"There are {times} doses a day, so a day takes {dose} x {times} = {daily} tablets.\n"
        f"The course lasts {days} days, so it takes {daily} x {days} = {needed} tablets.\n"
        f"The patient has {left}, so we dispense {needed} - {left} = {needed - left}."
    )
    return row | {"reasoning": steps} if solved else row


TRADES = {trade.__name__: trade for trade in (pay, hire, fence, pharmacy)}


def rows(name):
    """550 for training and 100 for the test."""
    draw, found = random.Random(0), {}
    while len(found) < 650:
        row = pharmacy(draw, solved=len(found) < 3) if name == "pharmacy" else TRADES[name](draw)
        found.setdefault(row["question"], row)
    return list(found.values())[:550], list(found.values())[550:]
