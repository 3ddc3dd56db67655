"""The subcommands, as a typer app.

Command modules import the layers below inside their functions, so that `--help` stays quick.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import Annotated, Any, get_args, get_type_hints

import typer

from workbench.cli.empty_options import refuse_empty_options
from workbench.cli.help_text import PlainHelpGroup
from workbench.cli.parameters import Argument, Option

_COMMANDS = (
    "chat",
    "ask",
    "replay",
    "diff",
    "why",
    "test",
    "render",
    "prompts",
    "run",
    "index",
    "search",
    "record",
    "debug",
    "browse",
    "traces",
    "init",
    "doctor",
)


class _RootGroup(PlainHelpGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        refuse_empty_options(self)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"workbench {version('assistant-workbench')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A debugger for LLM assistants: see why an answer came out so, change it, and replay it.

    \b
    Examples:
      workbench chat
      workbench replay last
    """


def build_app(only: str | None = None) -> typer.Typer:
    """Return the app; with `only`, without the cost of building the other commands."""
    app = typer.Typer(
        name="workbench",
        cls=_RootGroup,
        callback=_root,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in [only] if only in _COMMANDS else _COMMANDS:
        module = import_module(f"workbench.cli.{name}")
        if group := getattr(module, "app", None):
            app.add_typer(group, name=name)
        elif only in ("-h", "--help"):  # the list of commands needs none of their options
            app.command(name, help=getattr(module, name).__doc__)(lambda: None)
        else:
            app.command(name, **getattr(module, "SETTINGS", {}))(getattr(module, name))
    _declare_to_typer(app)
    return app


def _declare_to_typer(app: typer.Typer) -> None:
    """Put typer's own declarations in the place of each `Option` and `Argument` of ours."""
    for entry in (app.registered_callback, *app.registered_commands):
        if entry and entry.callback:
            entry.callback = _with_typer_hints(entry.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            _declare_to_typer(group.typer_instance)


def _with_typer_hints(command: Callable[..., Any]) -> Callable[..., Any]:
    hints = get_type_hints(command, include_extras=True)
    own = {name: declared for name, hint in hints.items() if (declared := _typer_hint(hint))}
    if not own:
        return command

    @wraps(command)
    def declared_command(**keywords: Any) -> Any:
        return command(**keywords)

    plain = signature(command)
    declared_command.__annotations__ = hints = hints | own
    parameters = [each.replace(annotation=hints[name]) for name, each in plain.parameters.items()]
    vars(declared_command)["__signature__"] = plain.replace(parameters=parameters)
    return declared_command


def _typer_hint(hint: object) -> object:
    match get_args(hint):
        case kind, Option(flag, words, metavar):
            return Annotated[kind, typer.Option(flag, help=words, metavar=metavar)]
        case kind, Argument(words, metavar):
            return Annotated[kind, typer.Argument(help=words, metavar=metavar, show_default=False)]
    return None
