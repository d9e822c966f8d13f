"""Appending in a SQLAlchemy session. The engine's URL starts with postgresql+psycopg://."""

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import tocsin
from tocsin.events import MessageCreated


class Base(DeclarativeBase):
    pass


class Message(Base):
    __tablename__ = "message"

    id: Mapped[int] = mapped_column(primary_key=True)
    channel: Mapped[str]
    author: Mapped[str]
    text: Mapped[str]

    def created(self) -> MessageCreated:
        return MessageCreated(
            message_id=str(self.id), channel_id=self.channel, author_id=self.author
        )


def post(session: Session, message: Message) -> None:
    """The session's commit commits the event too."""
    session.add(message)
    session.flush()  # gives the message its ID
    conn = session.connection().connection.driver_connection
    tocsin.append(conn, message.created(), producer="sqlalchemy")


async def post_async(session: AsyncSession, message: Message) -> None:
    session.add(message)
    await session.flush()
    pooled = await (await session.connection()).get_raw_connection()
    await tocsin.append_async(pooled.driver_connection, message.created(), producer="sqlalchemy")
