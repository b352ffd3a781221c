import copy
import pickle

import pytest

from cerulean_async import InvalidInputError, SubmitUnsettledError
from cerulean_async.errors import Hint, Message, key_hint, locate


def unsettled():
    cause = InvalidInputError("url", Message("must not hold a password; ", Hint("password_in_url", "pass password=")))
    return SubmitUnsettledError(Message("unsettled (", cause, "); use ", key_hint("k")), "k")


def test_message_reads_as_plain_text_and_keeps_the_hints_of_the_errors_that_it_quotes():
    error = unsettled()

    assert str(error) == "unsettled (url: must not hold a password; pass password=); use key='k'"
    assert [part.topic for part in Message(error).parts if isinstance(part, Hint)] == ["password_in_url", "key"]


def test_message_quotes_an_error_of_the_system_as_it_prints():
    assert Message("failed: ", OSError(2, "No such file", "x")) == "failed: [Errno 2] No such file: 'x'"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_copy_of_an_error_has_its_text_and_its_fields(duplicate):
    error = duplicate(unsettled())

    assert (type(error), str(error), error.key) == (SubmitUnsettledError, str(unsettled()), "k")


def test_error_in_a_list_names_the_item_and_keeps_its_field():
    error = InvalidInputError("memory", "is too much")

    locate(error, "descriptions[3]")

    assert (str(error), error.field) == ("descriptions[3].memory: is too much", "memory")
