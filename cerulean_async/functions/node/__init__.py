"""What runs on a compute node: the job's bash command starts `boot.py`, which starts `worker.py`."""
