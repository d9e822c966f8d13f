"""Appending in Django, with the django.db.backends.postgresql engine on psycopg 3."""

from django.db import connection, models, transaction

import tocsin
from tocsin.events import MessageCreated


class Message(models.Model):
    channel = models.TextField()
    author = models.TextField()
    text = models.TextField()

    class Meta:
        app_label = "chat"


@transaction.atomic  # without it, Django commits the message before the event is written
def post(channel: str, author: str, text: str) -> Message:
    message = Message.objects.create(channel=channel, author=author, text=text)
    created = MessageCreated(message_id=message.pk, channel_id=channel, author_id=author)
    receipt = tocsin.append(connection.connection, created, producer="django")
    transaction.on_commit(lambda: receipt.emit(connection.connection))
    return message
