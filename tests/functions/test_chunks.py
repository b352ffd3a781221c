"""How items are split into chunks, and which chunk answers for each. No job runs."""

import pytest

from cerulean_async.functions.plan.chunks import Chunk, ItemResult, ItemTable, default_chunk_size, split_into_chunks


@pytest.mark.parametrize(
    ("count", "max_running", "on_one_machine", "jobs"),
    [
        (1, None, False, 1),
        (10, None, False, 10),
        (100_000, None, False, 32),
        (100_000, 8, False, 32),
        (100_000, 50, False, 50),
        (100_000, 2, True, 8),
        (3, 2, True, 3),
        (200_000, 10**6, False, 100_000),
    ],
)
def test_few_items_get_a_job_each_and_many_get_enough_jobs_to_fill_the_slots(count, max_running, on_one_machine, jobs):
    size = default_chunk_size(count, max_running, on_one_machine=on_one_machine)

    assert len(range(0, count, size)) == jobs


@pytest.mark.parametrize(
    ("count", "size", "expected"), [(7, 3, [[0, 1, 2], [3, 4, 5], [6]]), (2, 1, [[0], [1]]), (2, 5, [[0, 1]])]
)
def test_chunks_have_each_item_once_and_in_order(count, size, expected):
    assert [list(chunk.items) for chunk in split_into_chunks(count, size)] == expected


def test_only_the_first_result_of_an_item_counts():
    table = ItemTable(2)

    assert table.accept([ItemResult(1, "first"), ItemResult(1, "second")]) == [ItemResult(1, "first")]
    assert not table.is_complete
    assert table.accept([ItemResult(1, "third"), ItemResult(0, "other")]) == [ItemResult(0, "other")]
    assert table.is_complete


def test_chunk_does_not_answer_for_items_that_are_done_or_that_a_retry_has_taken():
    table, first, retry = ItemTable(6), Chunk(range(6)), Chunk(range(4, 6))
    table.assign([first, retry])
    table.accept([ItemResult(0, None), ItemResult(1, ValueError(), failed=True)])

    assert (table.unfinished(first), table.unfinished(retry)) == (range(2, 4), range(4, 6))

    table.accept([ItemResult(4, None), ItemResult(5, None)])
    assert not table.unfinished(retry)
