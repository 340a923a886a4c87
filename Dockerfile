# Any Debian or Ubuntu image whose python3 is 3.11 or newer. torch's wheels bring CUDA with them.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

# torch.compile needs the compiler and Python's headers, and `padchannel pack` needs jpegtran.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ libjpeg-turbo-progs python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# Empty takes PyPI's build, which is CUDA 13 and needs driver 580. cu126 runs from driver 525.
ARG TORCH_CUDA=
COPY constraints.txt /opt/constraints.txt
RUN pip install --no-cache-dir --constraint /opt/constraints.txt torch torchvision \
        ${TORCH_CUDA:+--extra-index-url https://download.pytorch.org/whl/$TORCH_CUDA} \
    && pip list | grep "^torch .*$TORCH_CUDA"

COPY . /opt/padchannel
RUN pip install --no-cache-dir --constraint /opt/constraints.txt /opt/padchannel \
    && chmod -R a+rX /opt/padchannel \
    && install -d -m 1777 /runs

# Recorded with each run, since the image has no git history.
ARG COMMIT=
ENV PADCHANNEL_COMMIT=$COMMIT NVIDIA_DRIVER_CAPABILITIES=compute,utility PYTHONUNBUFFERED=1
# With --user there is no home and no user name.
ENV HOME=/tmp USER=padchannel
# The caches go beside the runs, to outlast the container.
ENV XDG_CACHE_HOME=/runs/.cache TORCHINDUCTOR_CACHE_DIR=/runs/.cache/inductor
WORKDIR /
USER 1000:1000
# No shell in between, so that `docker stop` reaches the process that saves the checkpoint.
ENTRYPOINT ["padchannel"]
CMD ["--help"]
