"""A Handlebars template, parsed once with its partials."""

from __future__ import annotations

from workbench.core.errors import TemplateError
from workbench.prompts.formats import Rendering
from workbench.prompts.handlebars.names import Names
from workbench.prompts.handlebars.parser import parse
from workbench.prompts.handlebars.renderer import Renderer
from workbench.prompts.roles import check_roles
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Piece


class HandlebarsTemplate:
    def __init__(self, source: TemplateSource) -> None:
        self._body = parse(source)
        for partial in source.partials.values():
            check_roles(partial)
        self._partials = {name: parse(partial) for name, partial in source.partials.items()}
        names = Names(self._body, self._partials)
        self._assigned = names.assigned
        self.variables = frozenset(names.read - names.assigned)
        self.called_names = names.functions
        self.calls_functions = bool(names.functions)
        self.other_names = None if names.reads_any else names.read | names.possible
        """What else it may read: a name before it is set, say. None if that may be anything."""

    async def render(self, rendering: Rendering) -> list[Piece]:
        try:
            return await Renderer(rendering, self._assigned).render(self._body, self._partials)
        except RecursionError:
            origin = self._body.source.origin
            raise TemplateError(f"{origin}: Its blocks or its values nest too deep.") from None
