"""Tables and figures as the HTML that a notebook shows. All text in them is escaped."""

import base64
import html
import re
from collections.abc import Iterable

import pandas as pd

from lib.metrics import label


def plain(text: object) -> str:
    """A user's text, made inert for Markdown and HTML."""
    return re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", str(text))


def table(frame: pd.DataFrame, caption: str, headings: Iterable[str] | None = None) -> str:
    """An index is shown if it has a name. `headings` puts each row under a subheading."""
    frame = frame.reset_index() if any(frame.index.names) else frame.reset_index(drop=True)
    frame = frame.assign(lab=frame.lab.map(label)) if "lab" in frame else frame
    body, under = "", pd.Series("" if headings is None else list(headings), frame.index)
    for heading, rows in frame.groupby(under, sort=False):
        body += "<tbody>"
        if heading:
            body += (
                f'<tr><th scope="rowgroup" colspan="{frame.shape[1]}">{_text(heading)}</th></tr>'
            )
        for row in rows.itertuples(index=False):
            body += f"<tr>{''.join(f'<td>{_text(value)}</td>' for value in row)}</tr>\n"
        body += "</tbody>"
    head = "".join(f"<th>{_text(name).replace('_', ' ')}</th>" for name in frame)
    return (
        f'<figure class="table"><figcaption>{html.escape(caption)}</figcaption>\n'
        f"<table><thead><tr>{head}</tr></thead>\n{body}</table></figure>"
    )


def picture(content: bytes, kind: str, title: str, caption: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    alt = html.escape(f"{title}. {caption}".lstrip(". "))
    return (
        f'<figure><img src="{source}" alt="{alt}" style="max-width:100%">'
        f"<figcaption>{html.escape(caption)}</figcaption></figure>"
    )


def _text(value: object) -> str:
    if pd.isna(value) is True:  # type: ignore[call-overload]
        return "–"
    if pd.api.types.is_float(value):
        return f"{value:z.3f}"
    return f"{value:,}" if pd.api.types.is_integer(value) else html.escape(str(value))
