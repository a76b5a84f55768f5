"""Lists, newest first. A page starts after an ID, so its cost does not grow with the list."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, Select

from unbraid.wire import Id, Page


class Paging(BaseModel):
    after: Id | None = Field(None, description="`next` of the page before.")
    limit: int = Field(100, ge=1, le=1000, description="The most items on a page.")

    def page[Item](
        self, connection: Connection, query: Select[Any], show: Callable[[Row[Any]], Item]
    ) -> Page[Item]:
        key = query.selected_columns.id
        query = query.where(key < self.after) if self.after else query
        rows = connection.execute(query.order_by(key.desc()).limit(self.limit + 1)).all()
        more = rows[self.limit - 1].id if len(rows) > self.limit else None
        return Page(items=[show(row) for row in rows[: self.limit]], next=more)
