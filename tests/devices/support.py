CATALOGUES = {
    "en": {
        "invoice": {
            "title": "Invoice from {who}",
            "body": "{n, plural, one {# item} other {# items}}",
        }
    },
    "pl": {
        "invoice": {
            "title": "Faktura od {who}",
            "body": "{n, plural, one {# pozycja} few {# pozycje} other {# pozycji}}",
        },
        "TOCSIN_TODO": {"body": "Nowe zadanie"},
        "TOCSIN_MESSAGE": {
            "body": "{count, plural, one {Nowa wiadomość} few {# nowe} other {# nowych}}"
        },
        "TOCSIN_SYNC": {"body": "Wycofano"},
    },
    "pt_BR": {"invoice": {"title": "Fatura de {who}"}},
}
WITHDRAWN = "This notification was withdrawn"


def dm(scenario, author, text=None, **fields):
    """A message to Bob, whose ID is its text."""
    scenario.add_channel(author, author, "bob", kind="dm")
    text = text or author
    fields = {"preview": {"body": text}} | fields
    scenario.send("message.created", message_id=text, channel_id=author, author_id=author, **fields)


def read(scenario, thread_id):
    scenario.send("read_state.updated", user_id="bob", thread_id=thread_id)


def delete(scenario, author, text=None):
    scenario.send("message.deleted", message_id=text or author, channel_id=author)


def call(scenario, key="call", **fields):
    scenario.send(
        "notification.requested", user_ids=["bob"], category="CALL", collapse_key=key, **fields
    )


def cancel(scenario, key="call"):
    scenario.send("notification.cancelled", user_ids=["bob"], collapse_key=key)


def screen(phone):
    return [each.body for each in phone.notifications], phone.badge
