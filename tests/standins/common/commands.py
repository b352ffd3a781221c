"""What every command needs. It imports little, because most of a command's time goes into starting."""

import os
import sys

from .server import HOST, ROOT, Refusal


def is_down():
    return os.path.exists(f"{ROOT}/down")


def report(refusal):
    code, message = refusal.args
    sys.stderr.write(message)
    return code


def for_each(action, server, ids):
    """A refusal does not stop the other ids. The last one gives the exit code."""
    code = 0
    for id_ in ids:
        try:
            action(server, id_)
        except Refusal as refusal:
            code = report(refusal)
    return code


def submit_and_print(server, submit, request):
    with server:
        id_ = submit(server, *request)
        server.commit()
    print(id_)


def full_id(text):
    return text if "." in text else f"{text}.{HOST}"


def options_and_ids(arguments):
    """For a command whose options all take a value. They come by their letters."""
    options, ids, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith("-"):
            options[word[1:2]] = word[2:] or next(words, "")
        else:
            ids.append(word)
    return options, ids
