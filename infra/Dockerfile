# From the repository's root: docker build -f infra/Dockerfile -t goalguard .

FROM python:3.13-slim AS build
WORKDIR /source
# Exact versions, so that two builds of one commit have the same libraries. infra/lock writes the file.
COPY infra/requirements.txt ./
RUN python -m venv /opt/goalguard \
    && /opt/goalguard/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY streams streams
RUN /opt/goalguard/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home goalguard
COPY --from=build /opt/goalguard /opt/goalguard
ENV PATH=/opt/goalguard/bin:$PATH
USER 10001
EXPOSE 8750 8751
ENTRYPOINT ["goalguard"]
CMD ["--help"]
