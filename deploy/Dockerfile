# From the root of the repository: docker build -f deploy/Dockerfile -t ravenna .

# Only this stage has a compiler, for the pack checker.
FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY pyproject.toml README.md /source/
COPY scripts/build_checker.py scripts/hatch_build.py /source/scripts/
COPY csrc /source/csrc
COPY ravenna /source/ravenna
RUN REQUIRE_COMPILED_CHECKER=1 pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim-bookworm
# The server needs only git. Git LFS, ssh and rsync are for `ravenna mirror`, as is the user's home.
RUN apt-get update \
    && apt-get install -y --no-install-recommends git git-lfs openssh-client rsync tini \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /wheels/
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir -c /wheels/constraints.txt /wheels/*.whl \
    && useradd --create-home --uid 8420 ravenna \
    && install -d -o ravenna -m 700 /data /blobs
USER 8420
ENV RAVENNA_DATA=/data RAVENNA_LISTEN=0.0.0.0:8420
VOLUME /data
EXPOSE 8420 8421
ENTRYPOINT ["tini", "--", "ravenna"]
CMD ["serve"]
