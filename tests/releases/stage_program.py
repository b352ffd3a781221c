"""Pickles a campaign's stage. Both an earlier release and today's code run it."""

import pickle

from cerulean_async.campaigns import Resources, Stage


def stage():
    return Stage(name="a", command="true", params={"i": [1]}, resources=Resources(cpus=2))


def pickled():
    return {
        "pickle": pickle.dumps(stage()).hex(),
        "keys": [list(each.__getstate__()) for each in (stage(), Resources())],
    }
