# From the root of the repository: docker build -f deploy/Dockerfile -t ravenna .
FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /source/
COPY ravenna /source/ravenna
RUN pip install --no-cache-dir -c /source/constraints.txt /source \
    && useradd --uid 8420 ravenna \
    && install -d -o ravenna -m 700 /data /blobs
USER 8420
ENV RAVENNA_DATA=/data RAVENNA_LISTEN=0.0.0.0:8420
VOLUME /data
EXPOSE 8420 8421
ENTRYPOINT ["tini", "--", "ravenna"]
CMD ["serve"]
