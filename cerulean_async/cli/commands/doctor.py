"""`cerulean doctor`: its options and its report. The checks themselves are in `doctor_checks.py`."""

import sys
from typing import Any

import click

from cerulean_async.cli import errors, event_loop, job_options, options, output
from cerulean_async.cli.commands.doctor_checks import CHECKS, run_checks
from cerulean_async.errors import CeruleanError, InvalidInputError
from cerulean_async.jobs import JobDescription

# The word and the colour in which each result is printed.
_RESULT_STYLES = {"ok": ("ok", "green"), "failed": ("FAILED", "red"), "skipped": ("skipped", "yellow")}


@click.command()
@job_options.queue_options
@click.option(
    "--timeout",
    type=options.parse_duration,
    default="2m",
    metavar="DURATION",
    help="For the test job to end. Default: 2m.",
)
@click.option("--no-job", is_flag=True, help="Submit no test job.")
@options.json_option
@options.connection_options
def doctor(timeout: float, no_job: bool, as_json: bool, **fields: Any) -> None:
    """Check the login, bash, the scheduler and the state directory, and with a test job that the nodes see it."""
    test_job = None if no_job else JobDescription(name="cerulean-doctor", command="true", time_reserved=60, **fields)
    findings: list[dict[str, str]] = []

    def report_next_check(result: str, detail: str = "") -> None:
        findings.append({"check": CHECKS[len(findings)], "result": result, "detail": output.one_line(detail)})
        if not as_json:
            _print_finding(**findings[-1])

    async def work() -> None:
        async with options.open_scheduler() as scheduler:
            try:
                async for detail in run_checks(scheduler, test_job, timeout):
                    report_next_check("ok", detail)
            except InvalidInputError:  # A wrong option is no fault of the cluster.
                raise
            except CeruleanError as error:
                report_next_check("failed", errors.explain(error))

    event_loop.execute(work())
    while len(findings) < len(CHECKS):
        report_next_check("skipped")
    if as_json:
        output.print_json(findings)
    if any(finding["result"] == "failed" for finding in findings):
        sys.exit(errors.WORK_FAILED)


def _print_finding(check: str, result: str, detail: str) -> None:
    word, colour = _RESULT_STYLES[result]
    start = click.style(f"{word:<9}", fg=colour) + f"{check:<17}"
    click.echo((start + output.wrapped(detail, len(click.unstyle(start)), sys.stdout)).rstrip())
