"""The HTTP API, the WebSocket gateway and the console."""
