"""Keep the secrets in a runtime's `env` and option maps out of everything that goldrun prints.

A configured value counts as a secret unless it is recognized as plain.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO
from urllib.parse import quote, quote_plus

from goldrun.runtimes.catalog import RuntimeConfig

MIN_SECRET_LENGTH = 4
MIN_SUBSTRING_LENGTH = 8  # a shorter secret is redacted only as a whole word
TAIL_LENGTH = 1200
TAIL_READ_BYTES = 1 << 16

CREDENTIAL_NAME = re.compile(
    r"(token|secrets?|passw(or)?d|passphrase|credentials?|key|cookie|authorization)(?![a-z])"
    r"|(?<![a-z])(auth|creds?|dsn|jwt|licen[cs]e|pass|pat|pin|webhook)(?![a-z])|_pwd$"
)
ENUM_NAME = re.compile(r"(backends?|device|hint|isa|level|mode|precision|priority|strategy|type)$")
PATH_NAME = re.compile(r"(dir|directory|file|home|path|preload|root)$")
ENUM_VALUE = re.compile(r"[A-Za-z][\w.:,-]{0,31}")
PATH_VALUE = re.compile(r"(?!.*://)[^@?=\n]*")
NUMBER_VALUE = re.compile(r"[-+]?\d[\d.,:; ]*(e[-+]?\d+)?")
KEYWORD_VALUE = re.compile(
    r"true|false|none|null|auto|default|enabled?|disabled?|high|medium|debug|info|warning|error"
    r"|latency|(cumulative_)?throughput|accuracy|performance|exhaustive|heuristic|nchw|nhwc"
    r"|(bf|fp?|b?float|u?int)\d{1,2}|[cgn]pu(\.\d+)?|cuda(:\d+)?|ort_[a-z_]+|\{device\}",
    re.IGNORECASE,
)
REDACTED_VALUE = re.compile(r"<redacted:[0-9a-f]{8}>")
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class EnvironmentLookup:
    """Replace a secret setting in a reproducer. The repr is the expression that reads it."""

    variable: str

    def __repr__(self) -> str:
        return f"os.environ[{self.variable!r}]"


def is_credential_name(name: str) -> bool:
    """Return whether `name` contains a word such as token, password or key."""
    return bool(CREDENTIAL_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_secret(name: str, value: object) -> bool:
    """Return whether `value`, configured under the option or variable `name`, must be redacted."""
    text = str(value)
    if len(text) < MIN_SECRET_LENGTH or KEYWORD_VALUE.fullmatch(text):
        return False
    if is_credential_name(name):
        return True
    return not (
        NUMBER_VALUE.fullmatch(text)
        or (ENUM_NAME.search(name.lower()) and ENUM_VALUE.fullmatch(text))
        or (PATH_NAME.search(name.lower()) and PATH_VALUE.fullmatch(text))
    )


def replace_secrets(
    settings: Mapping[str, Any], get_replacement: Callable[[str, str], object]
) -> dict[str, Any]:
    """Copy `settings`, with `get_replacement(name, value)` for each secret.

    A secret is in a setting that is a mapping, or in one whose key names a credential.
    """

    def replace_value(name: str, value: Any) -> Any:
        """Return `value` with its secrets replaced, recursing into mappings and lists."""
        if isinstance(value, Mapping):
            prefix = f"{name}." if is_credential_name(name) else ""
            return {key: replace_value(f"{prefix}{key}", item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [replace_value(name, item) for item in value]
        return get_replacement(name, str(value)) if is_secret(name, value) else value

    return {
        key: replace_value(key, value)
        if isinstance(value, Mapping) or is_credential_name(key)
        else value
        for key, value in settings.items()
    }


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each secret by a marker that changes with its value. Idempotent."""
    return replace_secrets(settings, _compute_marker)


@functools.cache
def _compute_marker(name: str, value: str) -> str:
    """Hash `value` with scrypt, since markers are published and a fast hash eases guessing."""
    if REDACTED_VALUE.fullmatch(value):
        return value
    password, salt = value.encode(errors="replace"), name.encode(errors="replace")
    return f"<redacted:{hashlib.scrypt(password, salt=salt, n=1 << 11, r=8, p=1, dklen=4).hex()}>"


def find_secrets(runtime_config: RuntimeConfig | None = None) -> dict[str, str]:
    """Map each secret of `runtime_config` and of the inherited environment to its name.

    The keys include the parts and the escaped forms in which a program may print a secret.
    """
    entries = [
        (name, value)
        for name, value in os.environ.items()
        if is_credential_name(name) and is_secret(name, value)
    ]
    if runtime_config:
        variables = runtime_config.env.items()
        entries += [(name, value) for name, value in variables if is_secret(name, value)]
        replace_secrets(runtime_config.settings, lambda name, value: entries.append((name, value)))
    entries += [
        (name, password)
        for name, value in (*os.environ.items(), *entries)
        for password in URL_PASSWORD.findall(value)
    ]
    return {form: name for name, value in entries for form in _list_printed_forms(name, value)}


def _list_printed_forms(name: str, value: str) -> list[str]:
    """Return the secret `value` and its parts in raw, escaped and URL-encoded forms."""
    separator = r"""[\s:=,;&"']+""" if is_credential_name(name) else r"\n"
    parts = [part for part in re.split(separator, value) if len(part) >= MIN_SUBSTRING_LENGTH]
    forms = []
    for part in (*value.strip().split("{device}"), *parts):
        if len(part) >= MIN_SECRET_LENGTH:
            encoded = part.encode(errors="replace")
            forms += [part, repr(part)[1:-1], json.dumps(part)[1:-1]]
            forms += [quote(encoded), quote(encoded, safe=""), quote_plus(encoded)]
    return forms


def redact_text(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each key of `secrets` in `text`. Call this before truncating `text`."""
    matches = sorted((secret for secret in secrets if secret in text), key=len, reverse=True)
    if not matches:
        return text
    pattern = "|".join(
        re.escape(secret)
        if len(secret) >= MIN_SUBSTRING_LENGTH
        else rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
        for secret in matches
    )
    return re.sub(pattern, lambda match: f"<redacted:{secrets[match[0]]}>", text)


def read_redacted_tail(output_file: BinaryIO, secrets: Mapping[str, str]) -> str:
    """Return the end of a process's output, without moving the file offset that it shares."""
    descriptor = output_file.fileno()
    margin = max((len(secret.encode(errors="replace")) for secret in secrets), default=0)
    offset = max(0, os.fstat(descriptor).st_size - TAIL_READ_BYTES - margin)
    text = os.pread(descriptor, TAIL_READ_BYTES + margin, offset).decode(errors="replace")
    text = redact_text(ANSI_COLOR.sub("", text), secrets)
    if offset:
        text = text[margin:]  # `offset` may be inside a secret, whose remainder does not match
    return text[-TAIL_LENGTH:].strip()
