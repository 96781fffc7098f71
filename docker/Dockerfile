# Images for the benchmark: the targets "cpu" and "cuda". Build from the project's root.
# CUDA's libraries come as wheels, so the host needs only the driver and NVIDIA's container toolkit.
FROM python:3.11-slim-bookworm AS base

# Debian drops old versions from its archive, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /cache /out

ENV PIP_NO_CACHE_DIR=1 \
    PATH=/gpuloader/.venv/bin:$PATH \
    MINDSPORE_PYTHON=/gpuloader/.venv-mindspore/bin/python
WORKDIR /gpuloader
COPY Makefile ./
RUN make mindspore-setup
COPY . .

# Any user may run the images, and read the code compiled into them. What they write goes to /cache and /out.
ENV HOME=/cache USER=bench NUMBA_CACHE_DIR=/opt/compiled
ENTRYPOINT ["python", "-m", "bench", "--out", "/out"]

FROM base AS cpu
RUN make bench-setup \
    && HOME=/tmp gpuloader compile --device cpu && chmod -R a+rX /opt/compiled
ENV GPULOADER_DEVICE=cpu

FROM base AS cuda
ARG DRIVER_CUDA=13
RUN make bench-setup DRIVER_CUDA="$DRIVER_CUDA" \
    && HOME=/tmp gpuloader compile --device cpu && chmod -R a+rX /opt/compiled
ENV GPULOADER_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
