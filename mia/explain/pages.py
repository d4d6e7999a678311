"""HTML pages that hold their own pictures, run no script and ask for nothing from outside."""

import base64
import io
from typing import Any

from PIL import Image

from mia.explain import pictures


def as_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _inline(picture: Image.Image, side: int | None = None) -> str:
    file = io.BytesIO()
    (pictures.thumbnail(picture, side) if side else picture).save(file, "JPEG", quality=85)
    return as_address(file.getvalue(), "jpeg")


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("mia.explain"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters["inline"] = _inline
    pages.globals["pictures"] = pictures
    return pages.get_template(template).render(**values)
