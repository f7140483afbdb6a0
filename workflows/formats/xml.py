"""Reading XML that users hand in: without DTDs, within bounds, and with the line in every message."""

import codecs
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from workflows.errors import Invalid
from workflows.formats import values

E = TypeVar("E", bound="Element")

DECLARED_ENCODING = re.compile(r"""\A(\s*+<\?xml\s[^>]{0,200}?encoding\s*=\s*["'])([\w.:-]{1,40})""", re.ASCII)
MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
UNSUPPORTED_ENCODING = "the encoding that the file declares is not supported; save it as UTF-8"


def decode(content: bytes) -> str:
    """Return the text with LF line ends. A declared encoding becomes UTF-8, so that the text can be loaded again."""
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        name = encoding.removesuffix("-sig").upper()
        remedy = 'save it as UTF-8, or declare its encoding, as in <?xml version="1.0" encoding="windows-1252"?>'
        raise Invalid(f"line {line}: the file is not valid {name}; {remedy}") from None
    except UnicodeError:
        raise Invalid(UNSUPPORTED_ENCODING) from None
    if found := values.UNSTORABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Invalid(f"line {line}: the file is not text: it holds {values.show(found[0])}; save it as UTF-8")
    return DECLARED_ENCODING.sub(r"\g<1>UTF-8", re.sub(r"\r\n?", "\n", text))


def _encoding(content: bytes) -> str:
    for mark, encoding in MARKS.items():
        if content.startswith(mark):
            return encoding
    declared = DECLARED_ENCODING.match(content.decode("latin-1"))
    # A declaration that is readable as Latin-1 is not in UTF-16, whatever it says.
    if not declared or declared[2].lower().startswith("utf-16"):
        return "utf-8"
    with suppress(LookupError, UnicodeError):
        if b"<?xml".decode(declared[2]) == "<?xml":
            return declared[2]
    raise Invalid(UNSUPPORTED_ENCODING)


class Located(Invalid):
    """An error that already names its line."""


@dataclass(slots=True)
class Element:
    tag: str
    line: int
    attributes: dict[str, str]
    # The element's value, before any variables are replaced.
    value: str = ""

    def error(self, problem: object) -> Invalid:
        return problem if isinstance(problem, Located) else Located(f"line {self.line}: <{self.tag}>: {problem}")

    def check_attributes(self, required: Collection[str], optional: Collection[str]) -> None:
        for key in self.attributes:
            if key not in required and key not in optional:
                raise self.error(values.unknown("attribute", key, [*required, *optional]))
        for key in required:
            if key not in self.attributes:
                raise self.error(f"the attribute {key} is missing")


class Parser(ContentHandler, Generic[E]):
    """A subclass handles the SAX events, and keeps `open` up to date."""

    # The elements that hold code, each with what users call that code.
    code: dict[str, str] = {}

    def __init__(self, lines_before: int) -> None:
        """XML allows no blank lines before its declaration, so the caller strips `lines_before` of them."""
        super().__init__()
        self.lines_before = lines_before
        self.expat = DefusedExpatParser(forbid_dtd=True)
        self.open: list[E] = []

    def parse(self, content: str) -> None:
        self.expat.setContentHandler(self)
        try:
            # Feed the text in one piece, since expat rereads a long token from its start with every piece.
            self.expat.feed(content)
            self.expat.close()
        except SAXParseException as error:
            inside = f" in the <{self.open[-1].tag}> of line {self.open[-1].line}" if self.open else ""
            if self.open and (code := self.code.get(self.open[-1].tag)):
                inside += f"; {code} that holds & or < belongs in <![CDATA[ ... ]]>"
            line = error.getLineNumber() or 1
            inside = values.odd_character(content, line, (error.getColumnNumber() or 0) + 1) or inside
            line += self.lines_before
            raise Invalid(f"line {line}: the file is not valid XML: {error.getMessage()}{inside}") from None
        except DefusedXmlException:
            raise Invalid(f"line {self.line()}: a DTD (<!DOCTYPE ...>) is not allowed") from None

    def line(self) -> int:
        return (self.expat.getLineNumber() or 1) + self.lines_before

    def refuse_text(self, content: str) -> None:
        if text := content.strip():
            raise Invalid(f"line {self.line()}: <{self.open[-1].tag}> cannot hold text, such as {values.show(text)}")
