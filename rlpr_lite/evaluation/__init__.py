"""Evidence: grading answers, and what the grades support."""
