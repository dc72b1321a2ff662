# The image of drivers and executors. From the root of a checkout: docker build -f packaging/Dockerfile -t IMAGE .
# An executor must have the Python version of the script, so give yours with --build-arg PYTHON=3.11.
ARG PYTHON=3.12

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends cmake python3-pip python3-venv
COPY . /source
RUN python3 -m venv /tools && /tools/bin/pip wheel --no-deps --wheel-dir /wheels /source

FROM python:${PYTHON}-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[client]"
# The same number as in Spark's images, so that volumes made for those can be written.
RUN useradd --uid 185 --create-home firesteel
USER 185
WORKDIR /home/firesteel
# The first process of a container must reap orphans, and pass SIGTERM on.
ENTRYPOINT ["tini", "--"]
CMD ["firesteel", "--help"]
