FROM python:3.11-slim-bookworm AS build
RUN python -m venv /opt/tocsin
WORKDIR /source
COPY pyproject.toml README.md LICENSE requirements.lock ./
COPY tocsin tocsin
COPY clients/src clients/src
RUN /opt/tocsin/bin/pip install --no-cache-dir -c requirements.lock ".[telemetry]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tocsin /opt/tocsin
ENV PATH=/opt/tocsin/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    XDG_STATE_HOME=/var/lib
# A worker keeps its state here unless worker.state_dir is set. A volume mounted here takes this owner.
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/tocsin
# A number, so that Kubernetes can see that it is not root.
USER 10001:10001
ENTRYPOINT ["tocsin"]
CMD ["--help"]
