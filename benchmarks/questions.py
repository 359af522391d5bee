"""Model-written questions whose answers are words, number words or letters, and take a step or two of thought."""

import random

NAMES = ("Ana", "Ben", "Chloe", "Dev", "Eli", "Farah", "Gus", "Hana")
COLOURS = ("red", "blue", "green", "yellow", "black", "white", "purple", "brown")
THINGS = ("cup", "hat", "kite", "bag", "pen", "scarf")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _colour(draw):
    names, colours, thing = draw.sample(NAMES, 3), draw.sample(COLOURS, 3), draw.choice(THINGS)
    facts = " ".join(f"{name} has a {colour} {thing}." for name, colour in zip(names, colours, strict=True))
    first, second = draw.sample(range(3), 2)
    asked = f"{names[first]} and {names[second]} swap. What colour is {names[first]}'s {thing} now?"
    return f"{facts} {asked}", colours[second], COLOURS


def _count(draw):
    name, thing, had = draw.choice(NAMES), draw.choice(THINGS[:5]), draw.randint(3, 6)
    lost, found = draw.randint(2, had), draw.randint(2, 5)
    story = f"{name} had {NUMBERS[had]} {thing}s, lost {NUMBERS[lost]} and then found {NUMBERS[found]}."
    return f"{story} How many {thing}s does {name} have now?", NUMBERS[had - lost + found], NUMBERS


def _day(draw):
    day, later = draw.randrange(7), draw.randint(2, 4)
    story = f"{draw.choice(NAMES)} posts a parcel on {DAYS[day]}. It arrives {NUMBERS[later]} days later."
    return f"{story} On which day does it arrive?", DAYS[(day + later) % 7], DAYS


def words(count, seed):
    draw = random.Random(seed)
    made = (draw.choice((_colour, _count, _day))(draw) for _ in range(count))
    return [{"question": question, "answer": answer} for question, answer, _ in made]


def letters(count, seed):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        question, answer, kin = draw.choice((_colour, _count, _day))(draw)
        choices = draw.sample([answer, *draw.sample([each for each in kin if each != answer], 3)], 4)
        rows.append({"question": question, "choices": choices, "answer": "ABCD"[choices.index(answer)]})
    return rows
