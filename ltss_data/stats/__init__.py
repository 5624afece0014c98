"""Class counts, and the measures and frequencies that follow from them."""
