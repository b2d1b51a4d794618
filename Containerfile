# The image for the charts' `controller.image`. It has no PyTorch: the ranks run in your own image.
ARG BASE=docker.io/library/python:3.12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python3 -m venv /opt/fabricheck && /opt/fabricheck/bin/pip install --no-cache-dir .

FROM ${BASE}
# ibnetdiscover, for `label` and `topology`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends infiniband-diags \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/fabricheck /opt/fabricheck
ENV PATH=/opt/fabricheck/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["fabricheck"]
CMD ["--help"]
