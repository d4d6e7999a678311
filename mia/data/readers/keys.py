"""What the key that a record stands under means: its photo, its question, or only its row."""

from collections.abc import Sequence

from mia.data.readers.columns import Columns, Layout
from mia.data.readers.ids import id_key, is_photo_name
from mia.data.readers.rows import Row, restore_numbers
from mia.errors import a_few


def use_keys(rows: Sequence[Row], layout: Layout, columns: Columns, unread: Sequence[str]) -> str | None:
    """Give each key the role that its record lacks, and say which that was. An id inside the record wins."""
    keyed = [row for row in rows if row.key is not None]
    keys = [Row(row.source, row.unit, row.number, {"id": row.key}) for row in keyed]
    if all(isinstance(row.key, str) for row in keyed):
        restore_numbers(keys)
    count_rows = {key.id("id") for key in keys} == set(range(len(keys)))
    own_id, used = layout.own_id, None
    for row, key in zip(keyed, keys, strict=True):
        name, values = key.values["id"], row.values
        if row.shares_key and own_id == "image_id":
            values.pop("id", None)  # it numbers the caption
        has_photo = "file_name" in values or "image_id" in values
        if is_photo_name(name) and "file_name" not in values:
            role = "file_name"
        elif own_id == "question_id" and layout.lacking(values) == [("file_name", "image_id")]:
            role = "image_id"
        elif own_id in values or columns.get(own_id) == "" or (has_photo and (own_id == "image_id" or row.shares_key)):
            continue
        elif count_rows and has_photo and "question" in values:
            continue  # the question and its photo say more than the row's number does
        elif "id" in values:
            if not count_rows and id_key(name) != str(row.id("id")):
                raise row.error(
                    f"the {own_id} could be its key {name!r} or its id {row.id('id')!r}; "
                    f"choose with {layout.choice(own_id, 'key')} or {layout.choice(own_id, 'id')}"
                )
            continue
        else:
            role = own_id
        if role == "image_id" and count_rows and unread and not row.shares_key:
            raise row.error(
                f"the keys may only number the rows; if one of {a_few(unread)} names the photo, add "
                f"{layout.choice('image_id')}, and otherwise {layout.choice('image_id', 'key')}"
            )
        values[role], used = name, role
    for row in keyed:
        if layout.lacking(row.values):
            raise row.error(layout.complaint(["key", *unread], row.values, columns))
    return used
