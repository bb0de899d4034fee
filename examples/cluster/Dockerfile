# The image for kuberay.yaml. From the checkout:
#   docker build --file examples/cluster/Dockerfile --tag YOUR_REGISTRY/tilestream:0.1.0 .
FROM python:3.12
ARG EXTRAS=cluster
COPY pyproject.toml README.md LICENSE /opt/tilestream/
COPY tilestream /opt/tilestream/tilestream
COPY examples/cluster/driver.py /opt/tilestream/
RUN pip install --no-cache-dir "/opt/tilestream[$EXTRAS]" && useradd --create-home --uid 1000 ray
USER ray
# Without this file in its home, a head asks cloud metadata services where it runs.
RUN echo 'max_workers: 0' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
# Or used tiles stay in the object store for up to a second.
ENV RAY_free_objects_period_milliseconds=0
