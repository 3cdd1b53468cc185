"""What only the files that earlier releases stored need: checkpoints, runs and review decisions."""
