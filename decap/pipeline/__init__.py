"""DECap in a pipeline: many photos in memory, a batch of columns, shards, and Ray. See docs/pipelines.md.

checker.py is for a library's batches. The rest is for shards: worker.py does one, through a reader (parquet.py, or
tars.py with samples.py and metadata.py), results.py, and a copy (copies.py, with parquet_copies.py or tar_copies.py).
folders.py watches over what the output folders hold already, and cluster.py spreads the shards over Ray.
"""

from decap.pipeline.checker import Checker as Checker
