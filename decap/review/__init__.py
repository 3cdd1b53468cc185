"""The tool around the method: check a data set's captions, review the edits, and write them back.

Start at command.py. The method never imports this package.
"""
