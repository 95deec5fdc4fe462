FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/batchwright \
    && /opt/batchwright/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,cluster]'

FROM python:3.13-slim
COPY --from=build /opt/batchwright /opt/batchwright
RUN useradd --uid 10001 --no-create-home batchwright && install -d -o batchwright -m 700 /data
USER 10001
ENV PATH=/opt/batchwright/bin:$PATH BATCHWRIGHT_DATA_DIR=/data BATCHWRIGHT_HOST=0.0.0.0
VOLUME /data
# Mount the job files here, with a batchwright.toml or their names after `serve`.
WORKDIR /jobs
EXPOSE 8420
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8420/readyz', timeout=5)"]
ENTRYPOINT ["batchwright"]
CMD ["serve"]
