"""A command's help, laid out alike by every version of Typer."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from typer.core import TyperCommand

_VALUE_NAMES = {int: "N", float: "NUMBER", Path: "PATH"}


class PlainHelp(TyperCommand):
    """Names values as the manual does, where Typer would show ``{graph}`` or ``<int>``."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return what follows the command's name in the first line."""
        names = [(each.name.upper(), each.required) for each in self._of_kind(ctx, "argument")]
        return ["[OPTIONS]", *(name if is_needed else f"[{name}]" for name, is_needed in names)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the arguments and the options."""
        hints = get_type_hints(self.callback)
        for kind in ("argument", "option"):
            if parameters := self._of_kind(ctx, kind):
                rows = [(_label(each, hints.get(each.name)), _meaning(each)) for each in parameters]
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl(rows)

    def _of_kind(self, ctx: Any, kind: str) -> list[Any]:
        return [each for each in self.get_params(ctx) if each.param_type_name == kind]


def _label(parameter: Any, hint: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper()
    flags = ", ".join(sorted([*parameter.opts, *parameter.secondary_opts], key=len))
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or _value_name(hint)}"


def _value_name(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return "|".join(get_args(hint))
    # Inside `X | None` or `list[X]`.
    return _value_name(get_args(hint)[0]) if get_args(hint) else _VALUE_NAMES.get(hint, "TEXT")


def _meaning(parameter: Any) -> str:
    if parameter.param_type_name == "option" and parameter.required:
        return f"{parameter.help} Required."
    if isinstance(parameter.default, str) and parameter.default:
        return f"{parameter.help} By default {parameter.default}."
    return parameter.help
