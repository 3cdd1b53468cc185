"""What becomes of a data set's results: the outputs, the review page, and writing back. Start at reviewing.py."""
