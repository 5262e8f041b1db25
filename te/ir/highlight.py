"""Printed code as HTML, for notebooks."""

import html
import re

_KEYWORDS = "def|for|in|if|else|while|return|import|scratch|registers|constant"
_TOKEN = re.compile(rf"\b(?:(?P<keyword>{_KEYWORDS})(?= |:$)|(?:parallel|vectorized?|unroll(?:ed)?)(?=\())", re.M)


def code_html(text: str) -> str:
    """Keywords are bold, and the words that say how a loop runs have a colour that suits dark and light pages."""

    def mark(token: re.Match[str]) -> str:
        return f"<b>{token[0]}</b>" if token["keyword"] else f'<b style="color:#d9730d">{token[0]}</b>'

    return f"<pre>{_TOKEN.sub(mark, html.escape(text))}</pre>"
