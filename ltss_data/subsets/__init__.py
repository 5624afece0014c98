"""Choosing the images of a benchmark subset. Each strategy is a pure function of the class counts."""
