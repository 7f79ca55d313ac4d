# From the repository's root: docker build -f infra/Dockerfile -t goalguard .

# The full image has a compiler, which Faust needs where it has no wheel, as on arm64.
FROM python:3.13 AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY streams streams
# The conda client serves only `goalguard up`.
RUN python -m venv /opt/goalguard \
    && /opt/goalguard/bin/pip install --no-cache-dir . \
    && /opt/goalguard/bin/pip uninstall --yes py-rattler

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home goalguard
COPY --from=build /opt/goalguard /opt/goalguard
ENV PATH=/opt/goalguard/bin:$PATH
USER 10001
EXPOSE 8750 8751
ENTRYPOINT ["goalguard"]
CMD ["--help"]
