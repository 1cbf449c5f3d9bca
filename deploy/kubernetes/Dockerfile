# One image for the head and the workers. From the repository's root, after `make wheel`:
#
#   docker build -f deploy/kubernetes/Dockerfile --build-arg PACKAGES="torch scikit-learn" -t IMAGE dist
#
# PYTHON must be the version that your scripts run on, and KUBECTL within one minor version of the cluster.
ARG PYTHON=3.11
ARG KUBECTL=v1.34.3

FROM registry.k8s.io/kubectl:${KUBECTL} AS kubectl

FROM python:${PYTHON}-slim
ARG PACKAGES=""
COPY --from=kubectl /bin/kubectl /usr/local/bin/kubectl
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home tunefork
COPY tunefork-*.whl /tmp/wheel/
RUN pip install --no-cache-dir /tmp/wheel/*.whl ${PACKAGES}
USER 1000:1000
# Pods give their command as `args`, so tini stays process 1 and reaps what trials leave behind.
ENTRYPOINT ["tini", "--"]
