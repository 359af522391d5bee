"""`python cli.py …` in a clone does what `rlpr-lite …` does once installed."""

from rlpr_lite.cli import main

if __name__ == "__main__":
    main()
