"""`data`: the rows as they are understood."""

from rlpr_lite.reader import read_problems

data = read_problems
