"""A stage has gained fields. Its old pickles still load, and its state, to which the keys of maps are bound, stays."""

import pickle

from tests.kit.releases import call_in
from tests.releases import stage_program


async def test_a_stage_that_the_first_release_pickled_is_the_same_today(first_release):
    stored = await call_in(first_release, stage_program.pickled)
    assert pickle.loads(bytes.fromhex(stored["pickle"])) == stage_program.stage()
    assert stored["keys"] == stage_program.pickled()["keys"]
