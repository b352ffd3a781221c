"""Reading a script that has no directives, as there is no batch system to follow them."""

from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.terminals import join


def read(script: BatchScript) -> JobSpec:
    common.read_directives(script, None, "a host with no batch system")
    start = common.interpreter_of(script) or ["bash"]
    return common.script_job(script, ScriptSpec(source=script, options=()), start=join(start))
