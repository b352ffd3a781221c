"""Reading result files that are cut off, damaged, or hold what cannot be loaded here. No job runs."""

import io
import pickle
import zlib

import pytest

from cerulean_async import SetupError
from cerulean_async.functions.node import worker
from cerulean_async.functions.plan.chunks import Chunk, ItemResult
from cerulean_async.functions.results import ResultDecoder


def frame(kind, content=b""):
    return worker.HEADER.pack(kind, len(content), zlib.crc32(content)) + content


START = frame(worker.HOST, b"n1") + frame(worker.READY)
FILE = START + frame(worker.VALUE, pickle.dumps("five")) + frame(worker.VALUE, pickle.dumps("six"))


def read_on(chunk, file):
    rest = file[chunk.output.offset :]
    return list(ResultDecoder("/map", {}).decode([(chunk, len(rest))], io.BytesIO(rest)))


@pytest.mark.parametrize("with_zeros", [False, True])
def test_file_that_is_first_seen_cut_at_any_byte_gives_each_result_once(with_zeros):
    """Over NFS, the part that is still being written can read as zeros."""
    for cut in range(len(START) if with_zeros else 0, len(FILE)):
        chunk = Chunk(range(5, 7))

        early = read_on(chunk, FILE[:cut].ljust(len(FILE) if with_zeros else 0, b"\0"))

        assert len(early) < 2
        assert chunk.output.needed_size <= len(FILE)
        assert early + read_on(chunk, FILE) == [ItemResult(5, "five"), ItemResult(6, "six")]
        assert (chunk.output.host, chunk.output.ready, chunk.output.items_done) == ("n1", True, 2)


def test_result_that_cannot_be_loaded_here_fails_its_own_item_only():
    file = START + frame(worker.VALUE, b"conly_on_the_node\nThing\n.") + frame(worker.VALUE, pickle.dumps(1))

    first, second = read_on(Chunk(range(2), job_id="7"), file)

    assert (first.failed, type(first.value), second) == (True, ModuleNotFoundError, ItemResult(1, 1))
    assert first.value.__notes__ == ["Item 0 succeeded in job 7, but its result cannot be loaded here."]


def test_function_that_a_node_cannot_load_ends_the_map_unless_an_earlier_call_submitted_it():
    report = "KeyError", "'x'", "Traceback", pickle.dumps(KeyError("x"))
    file = frame(worker.HOST, b"n1") + frame(worker.UNLOADABLE, pickle.dumps(report))

    with pytest.raises(SetupError, match=r"job 7 on n1 cannot load the function or its items \(KeyError: 'x'\)"):
        read_on(Chunk(range(2), job_id="7"), file)
    assert read_on(Chunk(range(2), job_id="7", from_earlier_call=True), file) == []
