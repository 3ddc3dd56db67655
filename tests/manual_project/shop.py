from typing import Protocol

from workbench import ai_service, user_message
from workbench.testing import ScriptedModel


class Shop(Protocol):
    @user_message("Translate into {{language}}: {{text}}")
    def translate(self, text: str, language: str) -> str: ...


shop = ai_service(Shop, model=ScriptedModel(otherwise="Bonjour"))
