"""Describes the public API of whichever `cerulean_async` is imported, and compares two such descriptions.

A description maps each public name, such as `Scheduler.submit` or `cerulean run`, to two lists of short phrases:
what it `offers` to callers, and what it `requires` of them. A later release may offer more and require less.
"""

import contextlib
import dis
import enum
import functools
import inspect
import itertools
import typing

import click

import cerulean_async
import cerulean_async.campaigns
from cerulean_async.cli import main

_SPECIAL_METHODS = {
    f"__{name}__"
    for name in (
        *("aenter", "aexit", "enter", "exit", "aiter", "iter", "len", "getitem", "contains", "call"),
        *("eq", "hash", "lt", "le", "gt", "ge", "or", "truediv", "rtruediv", "fspath", "str"),
    )
}
_SCHEDULERS = ("direct", "slurm", "torque", "condor", "gridengine")
_ROUTES = ("", "+ssh://localhost", "+openssh://localhost")  # Nothing connects until a scheduler is used.


def describe():
    """Return the description of the library and of the command."""
    api = {}
    for name, value in _exports().items():
        api |= _describe_class(name, value) if inspect.isclass(value) else _describe_function(name, value)
        api[name]["offers"].append(f"the module {value.__module__}, which pickles name")
    for name, keywords in _passed_on_keywords():
        api.setdefault(name, _entry())["offers"] += [f"the keyword {keyword}" for keyword in keywords]
    return api | _describe_command("cerulean", main)


def breaks(old, new):
    """Return a line for each thing that worked with the `old` description and would not with the `new`."""
    found = []
    for name, before in old.items():
        if name not in new:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} has lost {offer}" for offer in before["offers"] if offer not in new[name]["offers"]]
        found += [f"{name} now requires {need}" for need in new[name]["requires"] if need not in before["requires"]]
    return sorted(set(found))


def _entry(offers=(), requires=()):
    return {"offers": list(offers), "requires": list(requires)}


def _exports():
    exports = {name: getattr(cerulean_async, name) for name in cerulean_async.__all__}
    campaigns = cerulean_async.campaigns
    return exports | {f"campaigns.{name}": getattr(campaigns, name) for name in campaigns.__all__}


def _is_ours(value):
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "cerulean_async"


def _describe_class(name, cls, *, exported=True):
    """A class that is not exported can only be received, so its constructor is left out."""
    public_bases = {value: label for label, value in _exports().items()}
    public_bases |= {base: base.__name__ for base in cls.__mro__ if base.__module__ in ("builtins", "enum")}
    api = {name: _entry(f"the base class {public_bases[base]}" for base in cls.__mro__[1:] if base in public_bases)}
    if issubclass(cls, enum.Enum):
        return api | {f"{name}.{member.name}": _entry([f"the value {member.value!r}"]) for member in cls}
    if constructor := next(filter(inspect.isfunction, (cls.__init__, cls.__new__)), None):
        api |= _describe_function(f"{name}()", constructor, bound=True) if exported else {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        api |= _describe_members(name, cls, base)
    return api


def _describe_members(name, cls, base):
    """Describe the members that `cls` has from `base`, which may be itself."""
    api = {}
    annotations = inspect.get_annotations(base)
    for member in {*vars(base), *annotations, *_attributes_set_by(vars(base).get("__init__"))}:
        label, value = f"{name}.{member}", inspect.getattr_static(cls, member, None)
        if member in _SPECIAL_METHODS and value is not None:
            api[label] = _entry()
        elif member.startswith("_"):
            continue
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            api |= _describe_function(label, getattr(value, "__func__", value), bound=True)
        else:
            api |= {label: _entry(["use as an attribute"])} | _describe_received(label, annotations.get(member))
    return api


def _attributes_set_by(constructor):
    if not inspect.isfunction(constructor):
        return []
    return [step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"]


def _describe_received(label, annotation):
    """Describe the unexported classes in an annotation, as in `Status.stages`. Their own names are free to change."""
    if _is_ours(annotation) and annotation not in _exports().values():
        return _describe_class(f"{label}[]", annotation, exported=False)
    api = {}
    for argument in typing.get_args(annotation):
        api |= _describe_received(label, argument)
    return api


def _describe_function(name, function, *, bound=False):
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[1 if bound else 0 :]
    entry = _entry(["use with await" if inspect.iscoroutinefunction(function) else "use without await"])
    for position, parameter in enumerate(parameters):
        if not parameter.name.startswith("_"):
            entry["offers"] += _ways_to_pass(parameter, position)
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic:
            entry["requires"].append(parameter.name)
    return {name: entry} | _describe_received(name, signature.return_annotation)


def _ways_to_pass(parameter, position):
    by_position, by_keyword = f"{parameter.name} at position {position}", f"the keyword {parameter.name}"
    # What a `**settings: Unpack[...]` really takes is found by `_passed_on_keywords`.
    is_listed = typing.get_origin(parameter.annotation) is typing.Unpack
    return {
        parameter.POSITIONAL_ONLY: [by_position],
        parameter.POSITIONAL_OR_KEYWORD: [by_position, by_keyword],
        parameter.KEYWORD_ONLY: [by_keyword],
        parameter.VAR_POSITIONAL: ["any further arguments"],
        parameter.VAR_KEYWORD: [] if is_listed else ["any further keywords"],
    }[parameter.kind]


def _passed_on_keywords():
    """Yield the keywords that get through a `**settings`. No signature shows them, so each is tried."""
    properties = cerulean_async.campaigns.Properties
    defaults = {name: getattr(properties(), name) for name in inspect.get_annotations(properties) if name[0] != "_"}
    yield "campaigns.Properties()", _accepted(properties, defaults)

    classes = [value for value in _exports().values() if inspect.isclass(value)]
    schedulers = [cls for cls in classes if cerulean_async.Scheduler in cls.__mro__[1:]]
    terminals = [cls for cls in classes if issubclass(cls, cerulean_async.Terminal)]
    defaults = {
        parameter.name: parameter.default
        for cls in [cerulean_async.Scheduler, *schedulers, *terminals]
        for parameter in inspect.signature(cls.__init__).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    for cls in schedulers:
        yield f"{cls.__name__}()", _accepted(functools.partial(cls, cerulean_async.LocalTerminal()), defaults)
    for scheduler, route in itertools.product(_SCHEDULERS, _ROUTES):
        url = scheduler + route
        yield f"connect({url!r})", _accepted(functools.partial(cerulean_async.connect, url), defaults)


def _accepted(construct, defaults):
    keywords = []
    for keyword, default in defaults.items():
        with contextlib.suppress(TypeError, ValueError):
            construct(**{keyword: default})
            keywords.append(keyword)
    return keywords


def _describe_command(name, command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    api = {name: _entry()}
    for position, argument in enumerate(each for each in parameters if isinstance(each, click.Argument)):
        api[name]["offers"].append(f"an argument at position {position}")
        if argument.nargs == -1:
            api[name]["offers"].append(f"any number of arguments from position {position}")
        if argument.required:
            api[name]["requires"].append(f"an argument at position {position}")
    for option in (each for each in parameters if isinstance(each, click.Option)):
        flags = [*option.opts, *option.secondary_opts]
        api |= {f"{name} {flag}": _describe_option(option, flag, flags) for flag in flags}
        if option.required:
            api[name]["requires"].append(flags[-1])
    if isinstance(command, click.Group):
        for subcommand in command.list_commands(context):
            api |= _describe_command(f"{name} {subcommand}", command.get_command(context, subcommand), context)
    return api


def _describe_option(option, flag, flags):
    offers = ["use without a value" if option.is_flag else "use with a value"]
    offers += [f"its other spelling {other}" for other in flags if other != flag]
    offers += [f"the choice {choice}" for choice in getattr(option.type, "choices", ())]
    if option.multiple:
        offers.append("use more than once")
    if option.envvar:
        offers.append(f"the variable {option.envvar}")
    return _entry(offers)
