"""The training jobs of gpu-check. A job is a function, which prints what its check needs as a line of JSON."""
