# See docs/containers.md. BASE is any image of Debian 12 or later, or of a system built on it.
ARG BASE=debian:12-slim

FROM ${BASE} AS python
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
ARG PIP_OPTIONS=""
COPY . /source
RUN python3 -m venv /opt/spamfilter \
    && /opt/spamfilter/bin/pip install --no-cache-dir ${PIP_OPTIONS} "/source[postgresql,stemming]"

FROM python
COPY --from=build /opt/spamfilter /opt/spamfilter
# To learn from Maildirs, these must be the ids that own them.
ARG UID=5000
ARG GID=5000
RUN ln -s /opt/spamfilter/bin/spamfilter /usr/local/bin/ \
    && install -d -m 0700 -o "${UID}" -g "${GID}" /var/lib/spamfilter
USER ${UID}:${GID}
VOLUME /var/lib/spamfilter

HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python3", "-I", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9825, timeout=5); c.request('GET', '/readyz'); r = c.getresponse(); print(r.read().decode()); exit(r.status != 200)"]

# tini passes signals on, and reaps the helper process that a replaced worker leaves behind.
ENTRYPOINT ["tini", "-s", "--", "spamfilter"]
CMD ["serve"]
