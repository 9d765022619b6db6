"""The syntax of filters and orders, and errors that point to a place in them."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NoReturn

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from dropworks.messages import shown
from dropworks.validation import Problem, SpecError

_GRAMMAR = r"""
filter: any?
?any: all (_OR all)*
?all: term (_AND term)*
?term: NOT term -> negation
     | _OPEN any _CLOSE
     | PATH OPERATOR value -> comparison
     | PATH OPERATOR _OPEN_LIST _values? _CLOSE_LIST -> whole_list
     | PATH NOT? _IN (_OPEN _values _CLOSE | _OPEN_LIST _values _CLOSE_LIST) -> membership
     | PATH NOT? (_LIKE | _ILIKE) TEXT -> likeness
     | PATH _IS NOT? _NULL -> absence
_values: value (_COMMA value)*
?value: NUMBER | TEXT | TRUE | FALSE

order_by: (key (_COMMA key)*)?
key: PATH (ASC | DESC)?

PATH: /[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_-]+|\[[0-9]+\])*/
OPERATOR: /<=|>=|!=|<>|==?|<|>/
NUMBER: /[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?%?/
TEXT: /'([^']|'')*'/ | /"([^"]|"")*"/
_OPEN: "("
_CLOSE: ")"
_OPEN_LIST: "["
_CLOSE_LIST: "]"
_COMMA: ","
_OR: "or"i
_AND: "and"i
NOT: "not"i
_IN: "in"i
_LIKE: "like"i
_ILIKE: "ilike"i
_IS: "is"i
_NULL: "null"i
TRUE: "true"i
FALSE: "false"i
ASC: "asc"i
DESC: "desc"i
%ignore /\s+/
"""

_EXPECTED = {
    "PATH": "a field",
    "OPERATOR": "a comparison such as = or <",
    "NUMBER": "a number",
    "TEXT": "text in quotes",
    "_OPEN": "`(`",
    "_CLOSE": "`)`",
    "_CLOSE_LIST": "`]`",
    "_COMMA": "a comma",
    **{
        name: f"`{name.strip('_').lower()}`"
        for name in ("TRUE", "FALSE", "_AND", "_OR", "_IN", "_LIKE", "_IS", "NOT", "_NULL")
    },
    "ASC": "`asc`",
    "DESC": "`desc`",
    "$END": "the end",
}


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", start=["filter", "order_by"])


@dataclass(frozen=True)
class Clause:
    """What was written for one parameter of a query."""

    parameter: Literal["filter", "order_by"]
    text: str

    def parse(self) -> Tree[Token]:
        try:
            return _parser().parse(self.text, start=self.parameter)
        except UnexpectedCharacters as error:
            place = error.pos_in_stream or 0
            if error.char in "'\"":
                self.fail(place, "this quote is never closed. Inside text, write a quote twice")
            advice = "text goes in straight quotes, and conditions are joined by `and` or `or`"
            self.fail(place, f"{shown(error.char)} has no meaning here: {advice}")
        except UnexpectedToken as error:
            if error.token.type == "_NULL":
                self.fail(error.token, "to test for a missing value, write `is null`")
            *others, last = (words for name, words in _EXPECTED.items() if name in error.accepts)
            expected = f"{', '.join(others)} or {last}" if others else last
            place = len(self.text) if error.token.type == "$END" else error.token
            self.fail(place, f"expected {expected}")

    def fail(self, place: Token | int, message: str) -> NoReturn:
        """Refuse the query. The problem's value is the text from the place on."""
        start = place if isinstance(place, int) else place.start_pos or 0
        rest = self.text[start:]
        where = f"at character {start + 1}" if rest else "at the end"
        value = shown(rest or self.text[-40:])
        problem = Problem(field=self.parameter, value=value, message=f"{where}: {message}")
        raise SpecError(problem) from None
