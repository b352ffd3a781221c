"""`python -m cerulean_async` is the `cerulean` command."""

from cerulean_async.cli import main

if __name__ == "__main__":
    main(prog_name="cerulean")
