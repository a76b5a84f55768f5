# docker build -f deploy/Dockerfile -t unbraid .
FROM python:3.14-slim

COPY pyproject.toml README.md deploy/constraints.txt /src/
COPY client /src/client
COPY compute /src/compute
COPY service /src/service
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres]" \
    && useradd --create-home --uid 1000 unbraid \
    && install -d -o unbraid -m 700 /data /store /certificates /cache

# numba must be able to write its cache, and the installed package is read-only.
ENV NUMBA_CACHE_DIR=/cache/numba MPLCONFIGDIR=/cache/matplotlib UNBRAID_DATA_DIR=/data
USER unbraid
RUN unbraid warm

EXPOSE 8470
ENTRYPOINT ["unbraid"]
CMD ["serve", "--host", "0.0.0.0"]
