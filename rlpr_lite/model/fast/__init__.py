"""The fast engine: prefix trees, caches, decoding and graphs. It changes speed and memory, never what is learnt."""
