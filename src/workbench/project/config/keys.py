"""Making every key of a config known before any model is used, so that none is ever written."""

from __future__ import annotations

import os
from contextlib import suppress

from workbench.core.credentials import hide_credentials
from workbench.core.errors import ConfigError
from workbench.core.secrets import register_secret
from workbench.models.presets import PRESETS
from workbench.models.wire.keys import expect_keys_from
from workbench.project.config.file import Config
from workbench.tools.mcp.endpoints import hide_keys_of_server
from workbench.transport.address import Address, hide_secret_values

_addresses: dict[str, Address] = {}
"""Each hides the password or the key in it for as long as it lives."""


def hide_keys(config: Config) -> None:
    """A tool that lists the environment shows the keys of idle models too."""
    variables = [preset.key_variable for preset in PRESETS.values()]
    for model in config.models.values():
        variables += [model.api_key_env] if model.api_key_env else []
        hide_secret_values(model.headers or {})
        hide_credentials(model.extra_body)
        if model.base_url:
            with suppress(ConfigError):  # that is reported when the model is used
                _addresses.setdefault(model.base_url, Address(model.base_url))
    expect_keys_from(filter(None, (model.api_key_cmd for model in config.models.values())))
    for table in config.mcp.values():
        hide_keys_of_server(table)
    for variable in variables:
        register_secret(os.environ.get(variable, "").strip())
