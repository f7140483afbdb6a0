"""Reading the text files that users name."""

import codecs

from swifsite.client.errors import ClientError


def read_text(path: str, longest: int | None = None) -> str:
    """Read UTF-8 text, or the UTF-16 with a byte order mark that Windows saves."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            if file.buffer.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # type: ignore[attr-defined]
                file.reconfigure(encoding="utf-16")
            text = file.read(longest and longest + 1)
    except OSError as error:
        raise ClientError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ClientError(f"{path} is not UTF-8 text") from None
    if longest and len(text) > longest:
        raise ClientError(f"{path} is longer than {longest} characters")
    return text
