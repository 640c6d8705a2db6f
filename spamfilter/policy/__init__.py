"""From the score and the tests to a verdict and an action."""
