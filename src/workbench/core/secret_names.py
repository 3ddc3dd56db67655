"""The words that name a secret, for headers, variables, bodies, addresses and text alike.

Each constant is the alternatives of a regular expression, in lower case.
"""

from __future__ import annotations

import re

PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)|contraseña|mot de passe|senha|пароль"
    r"|密码|密碼|口令|パスワード|비밀번호|รหัสผ่าน"
)
_OWNER = (
    r"api|secret|access|private|account|o?auth|authorization|encryption|signing|master|licen[cs]e"
    r"|client|app|subscription|shared|session|service|admin|refresh|bearer|bot|security"
)
OWNED_KEY = rf"(?:{_OWNER})[_ .-]?(?:key|token)|(?<![a-z])(?:ad|id|sas)[_-]?token"
"""A key or a token that says whose it is."""

CREDENTIAL = (
    r"o?auth(?:orization|entication)?|bearer|jwt|cookies?|credentials?(?:_json)?|creds|secrets?"
    r"|connection_?string|api_?keys|access_key_id|(?:db|pg)pass"
)
AMBIGUOUS = r"key|token|pass|pwd|pat|sig|signature"
"""These name a secret in a header, a variable or a query. Elsewhere they may name any data."""

NOT_SECRET = r"cache|public|partition|idempotency|page"
"""Whose key or token is plain data."""

AUTH_SCHEME = r"basic|bearer|token|api-?key|key|bot|ntlm|negotiate|ssws"

ALWAYS_SECRET = re.compile(rf"(?:^|_)(?:{PASSWORD}|{OWNED_KEY}|{CREDENTIAL})$")
"""Finds the end of a name in snake case."""


def without_scheme(value: str) -> str:
    """Return the key alone of a value such as `Bearer KEY`."""
    return re.sub(rf"(?i)^(?:{AUTH_SCHEME}) +", "", value.strip())
