"""Write and correct image captions: from decap import sample.

The paper's method is in the scripts at the top of the repository. This package holds all else.
"""

from decap.legacy import finder

finder.install()
