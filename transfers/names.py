r"""File names that are not UTF-8. Python holds their odd bytes as surrogates, which no database takes.

So they are stored and shown as caf\xe9, with each backslash of the name doubled.
"""

import re

from sites.shells import RAW_BYTE


def is_text(name: str) -> bool:
    return name.isascii() or not RAW_BYTE.search(name)


def readable(message: str) -> str:
    return RAW_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", message)


def escape(name: str) -> str:
    return readable(name.replace("\\", "\\\\"))


def unescape(text: str) -> str:
    return re.sub(
        r"\\\\|\\x([89a-f][0-9a-f])", lambda match: chr(0xDC00 + int(match[1], 16)) if match[1] else "\\", text
    )
