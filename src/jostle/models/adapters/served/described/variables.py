"""Read the secrets that a file names as ${NAME} from the environment."""

import os
import re

from jostle.errors import InputError
from jostle.models.adapters.served.credentials import Credentials
from jostle.models.adapters.served.described.description import Description, texts_in

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


def read_secrets(description: Description) -> dict[str, str]:
    request = description.request
    texts = texts_in([request.headers, request.query, request.form, request.json])
    secrets = {name: os.environ.get(name, "").strip() for text in texts for name in VARIABLE.findall(text)}
    for name, secret in secrets.items():
        if not secret:
            raise InputError(f"{description.file} needs the environment variable {name}, which is not set. Set it.")
        if not (secret.isascii() and secret.isprintable()):
            raise InputError(f"{name} holds characters that a request cannot carry. Set it to the secret alone.")
    return secrets


def with_secrets(text: str, secrets: dict[str, str]) -> str:
    return VARIABLE.sub(lambda match: secrets[match[1]], text)


def credentials_for(description: Description) -> Credentials:
    secrets, request = read_secrets(description), description.request
    example = 'headers = { Authorization = "Bearer ${API_KEY}" }'
    return Credentials(
        variables=tuple(secrets),
        advice=f"check {' and '.join(secrets)}" if secrets else f"give it a key under [request], as in {example}",
        headers={name: with_secrets(value, secrets) for name, value in request.headers.items()},
        query={name: with_secrets(value, secrets) for name, value in request.query.items()},
    )
