"""Loading, sampling, log-probabilities and memory: the only place that knows peft and caches."""
