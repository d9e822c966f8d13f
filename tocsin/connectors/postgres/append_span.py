"""The span around an append. It runs in the application, under the application's own SDK."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

_tracer = trace.get_tracer("tocsin")


@contextmanager
def append_span() -> Iterator[None]:
    """Open the span. Events that are encoded inside it get it as their `traceparent`."""
    span = _tracer.start_span("tocsin.append", kind=trace.SpanKind.PRODUCER)
    if not span.get_span_context().is_valid:
        yield
        return
    token = context.attach(trace.set_span_in_context(span))
    try:
        yield
    except Exception as error:
        # Record only the error's type, because the database's message may quote the event.
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        context.detach(token)
        span.end()
