"""What several commands do: prepare a model, grade its answers, and measure accuracy and rewards."""
