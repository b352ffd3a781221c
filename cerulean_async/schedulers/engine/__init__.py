"""All that schedulers have in common: batching, polling, retries and the record on the cluster."""
