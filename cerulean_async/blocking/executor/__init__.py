"""`ClusterExecutor`. Each part imports only from those below it:

executor.py    the class itself, with its checks and `map`
session.py     in the callers' threads: pickles the calls, hands them to the loop, and waits for the shutdown
dispatcher.py  on the loop: sends the calls in batches, withdraws them, and decides how each has ended
futures.py     the futures, and the threads that complete them and run their callbacks
batching.py    pure rules: when a batch leaves, and how many calls it takes
"""
